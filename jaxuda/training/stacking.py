"""Which stages train together, and their joint state."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxuda.data.layout import Layout, choose_layout
from jaxuda.models.peft import Params
from jaxuda.training.feed import Feed
from jaxuda.training.mesh import by_run, make_mesh, replicated
from jaxuda.training.stage import Stage
from jaxuda.training.step import State, stacked_init, stacked_step

_USABLE_MEMORY = 0.8  # The rest is for fuller steps, prefetched batches and fragmentation.


@dataclass(frozen=True, eq=False)
class Run:
    fingerprint: str
    stage: Stage

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        parts = self.stage.schedule.microbatches
        return {name: choose_layout(stream, parts) for name, stream in self.stage.streams.items()}

    @property
    def shape(self) -> Hashable:
        """Runs of one shape can share a compiled step."""
        stage = self.stage
        streams = {(n, s.batch_size, self.layouts[n].widths) for n, s in stage.streams.items()}
        leaves, tree = jax.tree.flatten((stage.options, stage.schedule, stage.extra))
        options = tree, tuple(map(np.shape, leaves))
        return stage.model, stage.loss, options, stage.schedule.steps, frozenset(streams)


@dataclass(frozen=True, eq=False)
class Stack:
    """Runs of one shape on a mesh. A single run is a stack of one."""

    runs: Sequence[Run]
    devices: Sequence[jax.Device]

    @property
    def stages(self) -> list[Stage]:
        return [run.stage for run in self.runs]

    @property
    def steps(self) -> int:
        return self.stages[0].schedule.steps

    @cached_property
    def mesh(self) -> Mesh:
        return make_mesh(self.devices, len(self.runs))

    @property
    def layouts(self) -> Mapping[str, Layout]:
        """The widths are the same, so this is the layout with the most rows."""
        return {name: max(run.layouts[name] for run in self.runs) for name in self.runs[0].layouts}

    def feed(self) -> Feed:
        return Feed(self.stages, self.layouts, self.mesh)

    def step_function(self) -> jax.stages.Wrapped:
        return stacked_step(self.stages[0].model, self.stages[0].loss, self.mesh)

    def first_state(self, frozen: Params) -> State:
        parts = [(s.first_params(frozen), s.schedule, s.options) for s in self.stages]
        stacked = jax.tree.map(lambda *runs: np.stack(runs), *parts)
        return stacked_init(self.mesh)(*stacked)

    def keys(self) -> PRNGKeyArray:
        # Named, because dropout reads a key as two words, whatever JAX's default is.
        keys = [jax.random.key(stage.seed, impl="threefry2x32") for stage in self.stages]
        return jax.device_put(jax.numpy.stack(keys), by_run(self.mesh))


def form_stacks(runs: Sequence[Run], capacity: Callable[[Run], int]) -> list[list[Run]]:
    """Groups runs by shape, and cuts each group into stacks of at most `capacity`."""
    groups: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.shape].append(run)
    stacks = []
    for group in groups.values():
        size = capacity(group[0]) if len(group) > 1 else 1
        stacks += [group[start : start + size] for start in range(0, len(group), size)]
    return stacks


def runs_that_fit(run: Run, frozen: Params, device: jax.Device, memory: int) -> int:
    """How many runs like this one a device of `memory` bytes holds, by the compiler's count."""
    alone = Stack([run], [device])
    weights = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(alone.mesh)), frozen
    )
    arguments = alone.first_state(frozen), weights, alone.feed().load(0).batches, alone.keys()
    needs = alone.step_function().lower(*arguments).compile().memory_analysis()
    if needs is None:
        return 1
    shared = sum(x.nbytes for x in jax.tree.leaves(frozen))
    each = needs.temp_size_in_bytes + needs.output_size_in_bytes
    return max(1, int((_USABLE_MEMORY * memory - shared) // each))
