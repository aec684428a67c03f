"""The one training loop."""

import contextlib
import functools
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxuda.config.schema import TrainConfig
from jaxuda.errors import number_of
from jaxuda.models.peft import Params
from jaxuda.system.allocator import release_freed_memory
from jaxuda.training.checkpoints import TABLE_SIZE, Restored
from jaxuda.training.inference import infer
from jaxuda.training.monitor import Monitor, monitoring
from jaxuda.training.sharding import RUN, make_mesh, put_weights, row_shards, to_host
from jaxuda.training.signals import largest_of_hosts
from jaxuda.training.sizing import compile_step
from jaxuda.training.stacking import Stack
from jaxuda.training.step import Metrics, State

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 120
_SAVING_SHARE = 0.02  # Of the time, at most. A large state is saved less often.


class Call(NamedTuple):
    """What one call of the step gives. Its arrays may still be on their way."""

    step: int  # The steps that are done after it.
    state: State
    metrics: Metrics
    counts: np.ndarray
    starved: float  # The seconds that it waited for its input, if the devices ran out of work.


class Hooks(NamedTuple):
    """Where the loop starts, and what it does between calls. By default, it only trains."""

    resume: Callable[[State], Restored] = lambda fresh: Restored(0, fresh, {})
    save: Callable[[int, State, dict[str, Any]], None] = lambda step, state, notes: None
    stop_requested: Callable[[], bool] = lambda: False
    after_call: Callable[[int, Monitor], None] = lambda index, monitor: None
    ends_on_divergence: bool = True


def calls(
    stack: Stack,
    frozen: Params,
    state: State,
    steps: range,
    compiling: Callable[[], contextlib.AbstractContextManager[None]],
    stops_every: int | None = None,
    pauses: Callable[[int], bool] = lambda step: False,
) -> Generator[Call, None, None]:
    """Takes those steps, and waits for none. A call ends at each multiple of `stops_every`.

    It ends at the same steps wherever it starts, so a resumed stack gets the same rows. It also
    ends at each step that `pauses`, which changes no result.
    """
    frozen, keys, size = put_weights(frozen, stack.mesh), stack.keys(), stack.steps_per_call
    period = stops_every or steps.stop
    ends = (step for step in steps if step == steps.start or step % period % size == 0)
    spans = itertools.starmap(range, itertools.pairwise(itertools.chain(ends, [steps.stop])))
    programs, step = {}, steps.start
    count = functools.cache(lambda steps: put_weights(np.array(steps, np.int32), stack.mesh))

    with contextlib.closing(stack.feed().prefetch(spans, pauses)) as loads:
        asked = time.perf_counter()
        for batches, counts in loads:
            is_idle = state.step.is_ready()  # type: ignore[attr-defined]
            starved = time.perf_counter() - asked if is_idle else 0.0
            rows = {name: batch.inputs.shape[-2] for name, batch in batches.items()}
            shape = tuple(rows.values())
            if shape not in programs:
                with compiling():
                    release_freed_memory()
                    programs[shape] = compile_step(stack, frozen, rows)
                    release_freed_memory()
            taken = counts.shape[1]
            if size > 1:
                state, metrics = programs[shape](state, frozen, batches, keys, count(taken))
            else:
                state, metrics = programs[shape](state, frozen, batches, keys)
            step += taken
            yield Call(step, state, metrics, counts, starved)
            asked = time.perf_counter()


def train_stack(
    stack: Stack, frozen: Params, events: Path, config: TrainConfig, hooks: Hooks
) -> tuple[State, list[dict[str, Any]]]:
    """Trains until the end, a stop, or the divergence of every stage."""
    start, state, notes = hooks.resume(stack.first_state(frozen))
    if start:
        logger.info("Resuming %s at step %d.", stack.stages[0].name, start)
    _warn_of_idle_devices(stack)
    steps, every, timer = range(start, stack.steps), config.checkpoint_every, _SaveTimer(stack.mesh)
    scored_every = config.eval_every if any(stage.scored_on for stage in stack.stages) else None

    def is_scored(step: int) -> bool:
        return scored_every is not None and (step % scored_every == 0 or step == stack.steps)

    with (
        monitoring(stack, start, notes, events, config) as monitor,
        contextlib.closing(
            calls(stack, frozen, state, steps, monitor.compiling, every, is_scored)
        ) as made,
    ):
        indices = itertools.count()
        for step, state, metrics, counts, starved in made:
            monitor.record(metrics, counts, starved)
            if is_scored(step):
                with monitor.evaluating():
                    _evaluate(stack, frozen, state, monitor)
            if step < stack.steps and step % (every or stack.steps) % stack.steps_per_call:
                continue  # Within a call, where a save would give the resumed stack other rows.
            stopping, due = hooks.stop_requested(), step % every == 0 if every else timer.is_due()
            index, saving = next(indices), step < stack.steps and (stopping or due)
            if saving or not index or step == stack.steps:
                monitor.catch_up()
            if monitor.all_diverged and hooks.ends_on_divergence:
                break
            hooks.after_call(index, monitor)
            if saving:
                with timer.saving():
                    notes = monitor.notes() | {TABLE_SIZE: stack.model.config.vocabulary}
                    hooks.save(step, state, notes)
                monitor.events.upload()
                if stopping:
                    logger.info("Stopping, and saving step %d. The same command resumes.", step)
                    break
        return state, monitor.summaries()


def _evaluate(stack: Stack, frozen: Params, state: State, monitor: Monitor) -> None:
    """With the program that scores the finished run, on the same mesh."""
    mesh, diverged = make_mesh(stack.devices, fsdp=stack.fsdp), to_host(state.diverged)
    for run, stage in enumerate(stack.stages):
        if diverged[run] or not stage.scored_on:
            continue
        params = put_weights(stack.params_of(state.params, run, frozen), mesh)
        sides = Counter(one.side for one in stage.scored_on.values())
        for checksum, (side, name, examples, score) in stage.scored_on.items():
            outputs = infer(stage.model, frozen, params, examples, mesh, keep_features=False)
            found = score(outputs.scores)
            # A stage that several runs share is scored on each of their targets.
            monitor.add_scores(run, checksum, side if sides[side] == 1 else f"{side}/{name}", found)


class _SaveTimer:
    """Says alike on every host when a save is due. Each must ask once in each call."""

    def __init__(self, mesh: Mesh) -> None:
        self._largest, self._saves = largest_of_hosts(mesh), 0
        self._due_at = time.monotonic() + _SECONDS_BETWEEN_SAVES

    def is_due(self) -> bool:
        # A count, since votes from before the last save may still be on their way.
        return self._largest(self._saves + (time.monotonic() >= self._due_at)) > self._saves

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        wait = max(_SECONDS_BETWEEN_SAVES, (time.monotonic() - started) / _SAVING_SHARE)
        self._saves, self._due_at = self._saves + 1, time.monotonic() + wait


def _warn_of_idle_devices(stack: Stack) -> None:
    mesh, rows = stack.mesh, max(layout.rows for layout in stack.layouts.values())
    each = len(stack.slots) // mesh.shape[RUN]
    busy = math.ceil(len(stack.stages) / each) * min(rows, row_shards(mesh))
    if busy < mesh.size:
        logger.warning(
            "%d of %d devices are idle: %s %s a batch. More seeds in a "
            "sweep, or a larger train.batch_size, would use them.",
            mesh.size - busy,
            mesh.size,
            number_of(len(stack.stages), "run has", "stacked runs have"),
            number_of(rows, "row", "rows"),
        )
