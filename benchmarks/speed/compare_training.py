"""A stage's train steps beside the peer's fastest. compare.py is its command."""

import argparse
import functools
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.speed.ours import our_loss
from benchmarks.speed.peer.batches import Batches, grouped, shuffled
from benchmarks.speed.peer.steps import ATTENTIONS, TOLERANCES, Trainer
from benchmarks.speed.racing import Side, fastest, print_row, race, speed_up
from jaxuda.models.peft import Params
from jaxuda.training.stage import Stage

_TRIAL_STEPS = 2


def peer_steps(trainer: Trainer, batches: Batches, steps: int) -> Side:
    def side(turn: int) -> int:
        trainer.modules.train()
        tokens = 0
        for batch in map(batches, range(turn * steps, (turn + 1) * steps)):
            trainer.step(batch)
            tokens += sum(examples.lengths.sum() for examples in batch.values())
        if trainer.device == "cuda":
            torch.cuda.synchronize()
        return tokens

    return side


def fastest_form(new_trainer: Callable[[str], Trainer], loss: float, name: str) -> tuple[str, str]:
    """The eager peer's dtype and attention. In each dtype it must first compute our `loss`."""

    def trial(trainer: Trainer, attention: str, turn: int) -> float:
        trainer.use_attention(attention)
        steps = _TRIAL_STEPS if turn else 1
        return peer_steps(trainer, grouped(trainer.stage, steps), steps)(0)

    rates = {}
    for dtype in TOLERANCES:
        trainer = new_trainer(dtype)
        trainer.modules.eval()
        with torch.no_grad():
            theirs = trainer.loss(shuffled(trainer.stage)(0), progress=0.5).item()
        tolerance = max(TOLERANCES[dtype], TOLERANCES[trainer.stage.model.dtype])
        np.testing.assert_allclose(loss, theirs, rtol=tolerance, err_msg=name)
        rates |= race({(dtype, x): functools.partial(trial, trainer, x) for x in ATTENTIONS}, 1)
    return fastest(rates)


def compare_training(
    name: str,
    stage: Stage,
    frozen: Params,
    ours: Side,
    new_trainer: Callable[[str], Trainer],
    flags: argparse.Namespace,
) -> None:
    dtype, attention = fastest_form(new_trainer, our_loss(stage, frozen, shuffled(stage)(0)), name)
    orders = {"shuffled": shuffled(stage), "grouped": grouped(stage, flags.steps)}
    sides: dict[object, Side] = {"ours": ours}
    modes = ["eager"] if flags.eager else ["eager", "compiled"]
    for mode in modes:
        trainer = new_trainer(dtype)
        trainer.use_attention(attention)
        if mode == "compiled":
            trainer.compile()
            trainer.modules.train()
            for batches in orders.values():  # No later shape then waits for the compiler.
                for step in range((flags.turns + 1) * flags.steps):
                    trainer.loss(batches(step), progress=0.5)
        sides |= {(x, mode): peer_steps(trainer, orders[x], flags.steps) for x in orders}
    rates = race(sides, flags.turns)
    best = [fastest({(x, mode): rates[x, mode] for mode in modes}) for x in orders]
    speed, form = f"{np.median(rates['ours']):,.0f}", f"{dtype}, {attention}, {best[-1][1]}"
    print_row(name, stage.model.dtype, speed, *(speed_up(rates, peer) for peer in best), form)
