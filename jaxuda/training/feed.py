"""Builds a stack's batches ahead of the call that needs them."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from jaxuda.data.batches.examples import Examples
from jaxuda.data.batches.layout import Layout, round_up
from jaxuda.data.batches.packing import Packed, Plan, Widths, fill_batches, plan_rows
from jaxuda.data.batches.sampling import Sampler, salts
from jaxuda.training.sharding import RUN, put_batch, row_shards
from jaxuda.training.stage import Batches, Stage
from jaxuda.training.used_tokens import Vocabulary

_AHEAD = 4  # Calls.
_DEALERS = 4  # Threads. NumPy's sorts leave the interpreter free.


class CallInput(NamedTuple):
    """One call's input. Before their rows, batches have the axes that `leading_axes` names."""

    batches: Batches
    counts: Int[np.ndarray, "runs steps 3"]  # Examples, real tokens, and tokens with padding.


def leading_axes(runs: int, steps: int, microbatches: int) -> tuple[int, ...]:
    return runs, *(size for size in (steps, microbatches) if size > 1)


class _Planned(NamedTuple):
    examples: Examples
    lengths: Int[np.ndarray, "batches size 2"]
    plans: list[Plan]


class Feed:
    def __init__(
        self,
        stages: Sequence[Stage],
        layouts: Mapping[str, Layout],
        mesh: Mesh,
        steps: int = 1,
        vocabularies: Sequence[Vocabulary] | None = None,
    ) -> None:
        """A call has room for so many `steps`. `vocabularies` renumber each stage's tokens."""
        self._vocabularies = vocabularies
        self._layouts, self._mesh, self._steps = layouts, mesh, steps
        self._runs, self._parts = len(stages), stages[0].schedule.microbatches
        # Paired runs draw the very same batches, which are then made once.
        sampler = functools.cache(Sampler)
        self.samplers = {
            name: [sampler(s.streams[name], s.seed, salts(s.streams)[name]) for s in stages]
            for name in layouts
        }

    def load(self, first: int, count: int = 1, whole: range | None = None) -> CallInput:
        """Each run is packed alone. The stack and the devices only append empty rows.

        A part of a call has the rows of the `whole`, so that a pause changes no rounding.
        """
        is_part = whole is not None and len(whole) > count
        batches, counts = {}, np.zeros((self._runs, count, 3), np.int64)
        for name, layout in self._layouts.items():
            planned = self._plan(name, range(first, first + count))
            sizing = self._plan(name, whole) if whole and is_part else planned
            rows = round_up(self._rows(name, sizing.values()), row_shards(self._mesh))
            each = [planned[sampler] for sampler in self.samplers[name]]
            batches[name] = self._put(each, layout.widths, rows)
            lengths = np.array([one.lengths for one in each]).reshape(self._runs, count, -1, 2)
            counts += [lengths.shape[2], 0, self._parts * rows * sum(layout.widths)]
            counts[..., 1] += lengths.sum(axis=(2, 3))
        return CallInput(batches, counts)

    def rows(self, steps: range) -> dict[str, int]:
        """Those that a call of these steps would have."""
        return {name: self._rows(name, self._plan(name, steps).values()) for name in self._layouts}

    def _plan(self, name: str, steps: range) -> dict[Sampler, _Planned]:
        """Every host plans every run, so that all choose the same number of rows."""
        (widths, rows), planned = self._layouts[name], {}
        for sampler in dict.fromkeys(self.samplers[name]):
            examples = sampler.batches(steps, self._parts)
            lengths = examples.lengths.reshape(len(steps) * self._parts, -1, 2)
            plans = [plan_rows(one, widths, rows) for one in lengths]
            planned[sampler] = _Planned(examples, lengths, plans)
        return planned

    def _rows(self, name: str, planned: Iterable[_Planned]) -> int:
        return self._layouts[name].rows_for(max(len(plan) for one in planned for plan in one.plans))

    def _put(self, each: list[_Planned], widths: Widths, rows: int) -> Packed[Array]:
        runs, height = len(each) // self._mesh.shape[RUN], rows // row_shards(self._mesh)
        leading, distinct = leading_axes(runs, self._steps, self._parts), {id(x): x for x in each}
        # A call's idle steps repeat its batches, and change nothing.
        order = np.arange(self._steps * self._parts) % len(each[0].plans)

        @functools.cache
        def fill(which: int, j: int) -> Packed[np.ndarray]:
            examples, _, plans = distinct[which]
            share = [plan[j * height : (j + 1) * height] for plan in plans]
            return fill_batches(examples, share, widths, height)

        def build(i: int, j: int) -> Packed[np.ndarray]:
            slots = range(i * runs, (i + 1) * runs)
            packed = [self._renumbered(fill(id(each[slot]), j), slot) for slot in slots]
            return jax.tree.map(
                lambda *x: np.stack(x)[:, order].reshape(*leading, *x[0].shape[1:]), *packed
            )

        return put_batch(build, self._mesh, len(leading))

    def _renumbered(self, batch: Packed[np.ndarray], slot: int) -> Packed[np.ndarray]:
        if not self._vocabularies:
            return batch
        return batch._replace(inputs=self._vocabularies[slot].numbers[batch.inputs])

    def prefetch(
        self, calls: Iterable[range], pauses: Callable[[int], bool] = lambda step: False
    ) -> Generator[CallInput, None, None]:
        """The load of each call's steps, already on the devices. A pause cuts a call in two."""
        samplers = {sampler for each in self.samplers.values() for sampler in each}
        dealt = dict.fromkeys(samplers, -1)
        with (
            ThreadPoolExecutor(_DEALERS, "jaxuda-deal") as dealers,
            ThreadPoolExecutor(1, "jaxuda-feed") as worker,
        ):
            pending: deque[Future[CallInput]] = deque()
            for steps in calls:
                ends = steps.start, *filter(pauses, steps[1:]), steps.stop
                for first, last in itertools.pairwise(ends):
                    pending.append(worker.submit(self.load, first, last - first, steps))
                # Masking a window takes far longer than a step, so the next is begun early.
                for sampler in samplers:
                    if sampler.window > _AHEAD * self._steps and (
                        (window := steps.start // sampler.window + 1) > dealt[sampler]
                    ):
                        dealers.submit(sampler.prepare, window * sampler.window)
                        dealt[sampler] = window
                while len(pending) > _AHEAD:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
