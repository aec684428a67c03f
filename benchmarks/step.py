"""Times FEUDA's two train steps beside transformers + peft, taking turns in one process.

python -m benchmarks.step [--config feuda/amazon_cpu] [--rounds 5] [--steps 6]

Both sides have the same weights, data, batch size, optimiser, dropout and allocator settings, in
float32 on the CPU. Ours gets balanced, packed batches. The peer runs eagerly, on shuffled
batches padded to their longest. Times include building the batch, and leave out compiling.
"""

import argparse
import dataclasses
import time
from collections.abc import Callable

import jax
import numpy as np
import torch

import jaxuda
from benchmarks.peer import Peer
from jaxuda.cli.allocator import keep_freed_memory
from jaxuda.config.checking import freeze
from jaxuda.data.benchmarks import load_problem
from jaxuda.data.examples import Examples
from jaxuda.data.packing import Widths, fill_rows, plan_rows
from jaxuda.data.sampling import Sampler
from jaxuda.methods.language import language_modelling
from jaxuda.methods.source_only import classification
from jaxuda.methods.task import Task
from jaxuda.models.assembly import assemble
from jaxuda.models.backbone import Backbone, load_backbone
from jaxuda.models.hub import find_pretrained
from jaxuda.training.compile_cache import enable_compile_cache
from jaxuda.training.stacking import Run, Stack
from jaxuda.training.stage import Stage

# Takes a step's number, runs it to the end, and gives the real tokens that it trained on.
Stepper = Callable[[int], int]


def check_same_loss(backbone: Backbone, peer: Peer, examples: Examples) -> None:
    widths = Widths(*examples.longest())
    plan = plan_rows(examples.lengths, widths)
    batch = fill_rows(examples, plan, widths, len(plan))
    ours = -jax.jit(backbone.model)(
        backbone.frozen, backbone.model.init(backbone.frozen, 0), batch
    ).scores.mean()
    with torch.no_grad():
        theirs = peer.logits_and_nll(examples)[1].mean().item()
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def our_stepper(backbone: Backbone, stage: Stage, steps: int) -> Stepper:
    stack = Stack([Run("", stage)], jax.local_devices()[:1])
    feed, update, keys = stack.feed(), stack.step_function(), stack.keys()
    state = stack.first_state(backbone.frozen)
    for step in range(steps):  # Compiles every shape.
        update.lower(state, backbone.frozen, feed.load(step).batches, keys).compile()

    def run(step: int) -> int:
        nonlocal state
        batches, counts = feed.load(step)
        state, _ = jax.block_until_ready(update(state, backbone.frozen, batches, keys))
        return int(counts[0, 1])

    return run


def peer_stepper(peer: Peer, sampler: Sampler, stage: Stage) -> Stepper:
    schedule = stage.schedule
    peer.model.train()
    peer.start_training(schedule.learning_rate, schedule.warmup_steps, schedule.steps)

    def run(step: int) -> int:
        examples = sampler.batch(step)
        peer.train_step(examples, schedule.clip_norm)
        return int(examples.lengths.sum())

    return run


def race(sides: list[Stepper], rounds: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Seconds a step as [rounds, sides], and each side's real tokens a step. Step 0 warms up."""
    seconds, tokens = np.zeros((rounds, len(sides))), np.zeros(len(sides))
    for side in sides:
        side(0)
    for turn in range(rounds):
        for index, side in enumerate(sides):
            started = time.perf_counter()
            tokens[index] += sum(side(1 + turn * steps + step) for step in range(steps))
            seconds[turn, index] = (time.perf_counter() - started) / steps
    return seconds, tokens / (rounds * steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="feuda/amazon_cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=6, help="in each side's turn")
    flags = parser.parse_args()
    keep_freed_memory()
    jax.config.update("jax_platforms", "cpu")

    config = freeze(jaxuda.get_config(flags.config))
    problem, pretrained = load_problem(config), find_pretrained(config.model.name)
    enable_compile_cache()
    backbone = load_backbone(pretrained, config.model)
    model, prompt = assemble(backbone, config, problem.labels)
    task = Task(problem.sources, problem.target_texts, prompt, model, config)

    print("| Step | jaxuda, s | transformers + peft, s | Speed-up (range) | Tokens, ours / peer |")
    print("| --- | --- | --- | --- | --- |")
    masking = language_modelling(task, "Masking", task.source_texts + task.target_texts)
    for stage in (masking, classification(task, "Classification")):
        dropout = backbone.model.config.dropout
        peer = Peer(
            pretrained.folder, backbone.model.init(backbone.frozen, 0), dropout_rate=dropout
        )
        stream = dataclasses.replace(stage.streams["examples"], balance_lengths=False)
        shuffled = Sampler(stream, stage.seed)
        check_same_loss(backbone, peer, shuffled.batch(0))
        ours = our_stepper(backbone, stage, 1 + flags.rounds * flags.steps)
        sides = [ours, peer_stepper(peer, shuffled, stage)]
        seconds, tokens = race(sides, flags.rounds, flags.steps)
        mean, ratios = seconds.mean(axis=0), seconds[:, 1] / seconds[:, 0]
        print(
            f"| {stage.name} | {mean[0]:.2f} | {mean[1]:.2f} | {mean[1] / mean[0]:.1f} "
            f"({ratios.min():.1f} to {ratios.max():.1f}) | {tokens[0]:.0f} / {tokens[1]:.0f} |"
        )


if __name__ == "__main__":
    main()
