"""Our side of a comparison. It imports no PyTorch, and is set up as a call from Python is."""

import argparse
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from benchmarks.speed.racing import Side
from benchmarks.speed.workloads import TEXTS, WORKLOADS, Prepared, prepare, with_any_weights
from jaxuda.commands.bench import stages_like
from jaxuda.data.batches.examples import Examples
from jaxuda.data.batches.packing import Widths, fill_rows, plan_rows
from jaxuda.data.domains import Text
from jaxuda.models.backbone import PRESETS
from jaxuda.models.families.family import NetworkConfig
from jaxuda.models.peft import Params
from jaxuda.system.allocator import keep_freed_memory
from jaxuda.system.compile_cache import enable_compile_cache
from jaxuda.training.inference import infer
from jaxuda.training.loop import calls
from jaxuda.training.sharding import make_mesh, put_weights
from jaxuda.training.stacking import Stack
from jaxuda.training.stage import Forward, Stage

Predict = Callable[[Sequence[Text]], np.ndarray]


def prepared_for(name: str, flags: argparse.Namespace) -> Prepared:
    config = WORKLOADS[name].config(flags.large, TEXTS[flags.texts])
    return prepare(config, WORKLOADS[name].stage, flags.predicted // 2)


def our_side(name: str, flags: argparse.Namespace, presets: Mapping[str, NetworkConfig]) -> Side:
    """For a new process. `presets` are its parent's, which a test may have shrunk."""
    keep_freed_memory()
    PRESETS.update(presets)
    enable_compile_cache()
    prepared = prepared_for(name, flags)
    frozen = with_any_weights(prepared.backbone, flags.random_weights).frozen
    if not WORKLOADS[name].predicts:
        return our_steps(prepared.stage, frozen, flags.runs, flags.turns, flags.steps)
    predict = our_prediction(prepared, frozen)
    return lambda turn: len(predict(prepared.texts))


def our_steps(stage: Stage, frozen: Params, runs: int, turns: int, steps: int) -> Side:
    # As if it saved after each turn, so that no call has idle steps.
    stack = Stack(stages_like([stage], runs), jax.local_devices()[:1], checkpoint_every=steps)
    every_step = range((turns + 1) * steps)
    made = calls(
        stack, frozen, stack.first_state(frozen), every_step, contextlib.nullcontext, steps
    )

    def side(turn: int) -> int:
        tokens, call = 0, None
        while call is None or call.step % steps:
            call = next(made)
            tokens += call.counts[..., 1].sum()
        jax.block_until_ready(call.state)
        return tokens

    return side


def our_prediction(prepared: Prepared, frozen: Params) -> Predict:
    mesh, model = make_mesh(jax.local_devices()[:1]), prepared.stage.model
    params = put_weights(prepared.stage.first_params(frozen), mesh)

    def predict(texts: Sequence[Text]) -> np.ndarray:
        examples = prepared.codec.unlabelled(texts)
        return infer(model, frozen, params, examples, mesh, keep_features=False).scores

    return predict


def our_loss(stage: Stage, frozen: Params, batch: Mapping[str, Examples]) -> float:
    """With dropout off."""
    model = dataclasses.replace(stage.model, config=stage.model.config.with_dropout(0.0))
    packed = {}
    for name, examples in batch.items():
        widths = Widths(*examples.longest())
        plan = plan_rows(examples.lengths, widths)
        packed[name] = fill_rows(examples, plan, widths, len(plan))

    @jax.jit
    def loss(frozen: Params, params: Params, packed: dict) -> jax.Array:
        forward = Forward(model, frozen, params, jax.random.key(0))
        return stage.loss(forward, packed, stage.options, 0.5)[0]

    return float(loss(frozen, stage.first_params(frozen), packed))
