"""Times a stack's steps as the loop runs them, with no checkpoint and no logging."""

import contextlib
import time
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuda.models.peft import Params
from jaxuda.training.host_memory import release_freed_memory
from jaxuda.training.monitor import IN_FLIGHT
from jaxuda.training.stacking import Stack
from jaxuda.training.transfers import put_weights, to_host

_WARM_UP = 2


class Timing(NamedTuple):
    seconds: float
    compile_seconds: float
    waiting_seconds: float  # For input, with no step left for the devices to work on.
    examples: int
    tokens: int
    padded_tokens: int
    finite: bool


def time_steps(stack: Stack, frozen: Params, steps: int, trace: Path | None = None) -> Timing:
    """`trace` is a folder for the profiler, which then slows the steps a little."""
    state, frozen = stack.first_state(frozen), put_weights(frozen, stack.mesh)
    keys, update, feed = stack.keys(), stack.step_function(), stack.feed()
    loads = (feed.load(step).batches for step in range(_WARM_UP + steps))
    shapes = {tuple(x.shape for x in jax.tree.leaves(batches)): batches for batches in loads}
    started = time.perf_counter()
    for batches in shapes.values():
        update.lower(state, frozen, batches, keys).compile()
    compiling, waiting, counts = time.perf_counter() - started, 0.0, np.zeros(3, np.int64)
    release_freed_memory()

    with contextlib.ExitStack() as closing:
        fed = closing.enter_context(
            contextlib.closing(stack.feed().prefetch(range(_WARM_UP + steps)))
        )
        for _ in range(_WARM_UP):
            state, metrics = jax.block_until_ready(update(state, frozen, next(fed).batches, keys))
        if trace:
            closing.enter_context(jax.profiler.trace(trace, create_perfetto_trace=True))
        started, running = time.perf_counter(), deque[Any]()
        for _ in range(steps):
            asked = time.perf_counter()
            load = next(fed)
            if metrics["loss"].is_ready():
                waiting += time.perf_counter() - asked
            state, metrics = update(state, frozen, load.batches, keys)
            counts += load.counts[: len(stack.runs)].sum(axis=0)
            running.append(metrics["loss"])
            if len(running) > IN_FLIGHT:
                running.popleft().block_until_ready()
        jax.block_until_ready(state)
        seconds = time.perf_counter() - started
    examples, tokens, padded = counts.tolist()
    finite = not to_host(state.diverged).any()
    return Timing(seconds, compiling, waiting, examples, tokens, padded, finite)
