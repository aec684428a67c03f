"""Stages that train together: which ones do, and their joint state."""

import dataclasses
import itertools
import math
import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxuda.config.schema import TrainConfig
from jaxuda.data.batches import layout
from jaxuda.data.batches.layout import ANSWER_COST, Demand, Layout, round_up, shared_layout
from jaxuda.data.batches.sampling import Stream
from jaxuda.models.attention import MOST_FUSED_LOGITS
from jaxuda.models.classifiers import Model
from jaxuda.models.peft import Params
from jaxuda.training.costs import training_flops_per_token
from jaxuda.training.feed import Feed
from jaxuda.training.sharding import FSDP, RUN, make_mesh, put_stacked, row_shards, take_run
from jaxuda.training.stage import Stage
from jaxuda.training.step import State, stacked_init, stacked_step
from jaxuda.training.used_tokens import Vocabulary, vocabularies

# Named, because dropout reads a key as two words, whatever JAX's default is.
KEY_KIND = "threefry2x32"

_TPU_LANES = 128
_FLOPS_A_CALL = 2e13  # Some 70 ms on an H100, beside which the call itself costs little.
_MOST_STEPS_A_CALL = 32

_LEAST_REAL = 0.85  # The share of real tokens that a stack keeps as it grows.
_FEWEST_TOKENS = 1024  # On a device. A step of fewer takes no less time.
_LAUNCHES = 1600  # The tokens that take as long as the fixed part of a step.
_MOST_TOKENS = 2**17  # On a device. More would only take memory.
# A sweep's stages share streams, and measuring one takes a moment.
_DEMANDS: weakref.WeakKeyDictionary[Stream, dict[Hashable, Demand]] = weakref.WeakKeyDictionary()


def demands_of(stage: Stage, platform: str = "") -> dict[str, Demand]:
    multiple = _TPU_LANES if platform == "tpu" else 8
    microbatches, demands = stage.schedule.microbatches, {}
    for name, stream in stage.streams.items():
        known = _DEMANDS.setdefault(stream, {})
        if (microbatches, multiple) not in known:
            known[microbatches, multiple] = layout.measure_demand(stream, microbatches, multiple)
        demands[name] = known[microbatches, multiple]
    return demands


def shape_of(stage: Stage) -> Hashable:
    """Stages of one shape can share a compiled step."""
    streams = {(name, x.form, x.row_width) for name, x in stage.streams.items()}
    leaves, tree = jax.tree.flatten((stage.options, stage.schedule, stage.extra))
    options: Any = tree, tuple((np.shape(x), np.asarray(x).dtype.kind) for x in leaves)
    if stage.state is not None:
        leaves, tree = jax.tree.flatten(stage.state)
        options = (
            options,
            tree,
            tuple((type(x), np.shape(x), getattr(x, "dtype", None)) for x in leaves),
        )
    return stage.model, stage.loss, options, stage.schedule.steps, frozenset(streams)


@dataclass(frozen=True, eq=False)
class Stack:
    """Stages of one shape that train side by side on a mesh, usually one from each of some runs."""

    stages: Sequence[Stage]
    devices: Sequence[jax.Device]
    fsdp: int = 1
    given_steps_per_call: int | None = None
    checkpoint_every: int | None = None

    @classmethod
    def empty(cls, mesh: Mesh, train: TrainConfig) -> "Stack":
        """For `with_stages`."""
        devices = list(mesh.devices.flat)
        return cls([], devices, mesh.shape[FSDP], train.steps_per_call, train.checkpoint_every)

    @cached_property
    def slots(self) -> list[Stage]:
        """One for each place along the `run` axis. Copies of the last fill the spare places."""
        spare = round_up(len(self.stages), self.mesh.shape[RUN]) - len(self.stages)
        return [*self.stages, *[self.stages[-1]] * spare]

    @cached_property
    def vocabularies(self) -> list[Vocabulary] | None:
        """For each slot, if they leave out some embedding rows."""
        return vocabularies(self.slots)

    @property
    def model(self) -> Model:
        """The one that the step runs."""
        return self.vocabularies[0].smaller_model if self.vocabularies else self.stages[0].model

    @property
    def fingerprints(self) -> list[str]:
        return [stage.fingerprint for stage in self.stages]

    @property
    def steps(self) -> int:
        return self.stages[0].schedule.steps

    @property
    def groups(self) -> int:
        """How many stages the devices can train side by side."""
        return len(self.devices) // self.fsdp

    def most_runs(self, max_stack: int | None) -> int | None:
        """By `mesh.max_stack`. One run already fills a CPU's device."""
        return max_stack or (self.groups if self.devices[0].platform == "cpu" else None)

    @cached_property
    def mesh(self) -> Mesh:
        return make_mesh(self.devices, len(self.stages), self.fsdp)

    @cached_property
    def demands(self) -> list[dict[str, Demand]]:
        return [demands_of(stage, self.devices[0].platform) for stage in self.stages]

    @cached_property
    def layouts(self) -> Mapping[str, Layout]:
        shards = row_shards(self.mesh)
        return {n: shared_layout({one[n] for one in self.demands}, shards) for n in self.demands[0]}

    @property
    def tokens(self) -> int:
        """Of one device in a usual step, padding and spare places included."""
        return int(self.weighed_tokens(answers=1))

    def weighed_tokens(self, answers: float = ANSWER_COST) -> float:
        shards, parts = row_shards(self.mesh), self.stages[0].schedule.microbatches
        each = sum(round_up(n, shards) * (a + answers * b) for (a, b), n in self.layouts.values())
        return each * parts * len(self.slots) / self.mesh.size

    @property
    def real_share(self) -> float:
        real = sum(one.tokens for demands in self.demands for one in demands.values())
        return real * self.stages[0].schedule.microbatches / (self.tokens * self.mesh.size)

    @cached_property
    def steps_per_call(self) -> int:
        """A short step would otherwise wait for the host, which launches it."""
        if self.given_steps_per_call or self.devices[0].platform == "cpu":
            return min(self.given_steps_per_call or 1, self.steps)
        flops = self.tokens * training_flops_per_token(self.stages[0].model)
        # The last call may have idle steps, which should be few of the stage's.
        most = min(_FLOPS_A_CALL / flops, _MOST_STEPS_A_CALL, self.steps / 16)
        # A call also ends at each save, so the steps between two are shared out evenly.
        period = min(self.checkpoint_every or self.steps, self.steps)
        return math.ceil(period / math.ceil(period / int(max(most, 1))))

    @property
    def program(self) -> Hashable:
        """Stacks that agree in this share one compiled step."""
        shape = len(self.slots), self.steps_per_call, *self.layouts.values()
        return shape_of(self.stages[0]), self.model, self.mesh, *shape

    def with_stages(self, stages: Sequence[Stage]) -> "Stack":
        return dataclasses.replace(self, stages=stages)

    def feed(self) -> Feed:
        return Feed(self.slots, self.layouts, self.mesh, self.steps_per_call, self.vocabularies)

    def step_function(self) -> jax.stages.Wrapped:
        several = self.steps_per_call > 1
        return stacked_step(self.model, self.stages[0].loss, self.mesh, several)

    def first_state(self, frozen: Params) -> State:
        parts = []
        for slot, stage in enumerate(self.slots):
            params = self.narrow(stage.first_params(frozen), slot)
            parts.append((params, stage.schedule, stage.options, stage.first_state(params)))
        return stacked_init(self.mesh)(*put_stacked(parts, self.mesh))

    def narrow(self, tree: Any, slot: int) -> Any:
        """One run's arrays, with only the embedding rows that it trains."""
        return self.vocabularies[slot].narrow(tree) if self.vocabularies else tree

    def params_of(self, stacked: Params, slot: int, frozen: Params) -> Params:
        """One run's, whole, from the state's."""
        params = take_run(stacked, slot, make_mesh(self.devices, fsdp=self.fsdp))
        if not self.vocabularies:
            return params
        return self.vocabularies[slot].widen(params, self.slots[slot].first_params(frozen))

    def keys(self) -> PRNGKeyArray:
        words = [np.array([0, stage.seed], np.uint32) for stage in self.slots]
        return jax.random.wrap_key_data(put_stacked(words, self.mesh), impl=KEY_KIND)


def form_stacks(stages: Sequence[Stage], like: Stack, most: int | None) -> list[Stack]:
    """On the devices of `like`, with `most` stages each at most. A stage of no steps is in none."""
    most = like.most_runs(most)
    shapes: dict[Hashable, dict[Hashable, list[Stage]]] = defaultdict(lambda: defaultdict(list))
    for stage in stages:
        if stage.schedule.steps:
            demands = demands_of(stage, like.devices[0].platform)
            shapes[shape_of(stage)][frozenset(demands.items())].append(stage)
    stacks = []
    for alike in shapes.values():
        groups = [like.with_stages(same) for same in alike.values()]
        for stack in groups if most == 1 else _merged(groups):
            paying = max(len(stack.stages) * _most_tokens(stack) // stack.tokens, like.groups)
            stacks += cut(stack, min(most or paying, paying))
    return stacks


def _most_tokens(stack: Stack) -> int:
    """On a device. Fused attention's bound is halved, to leave room for a fuller step."""
    model = stack.stages[0].model
    if model.training_attention != "cudnn":
        return _MOST_TOKENS
    widest = max(sum(layout.widths) for layout in stack.layouts.values())
    return min(_MOST_TOKENS, MOST_FUSED_LOGITS // (2 * model.config.heads * widest))


def cut(stack: Stack, most: int) -> list[Stack]:
    """Into the fewest parts of at most `most` stages, as even as the devices allow."""
    stages = stack.stages
    if len(stages) <= most:
        return [stack]
    even = round_up(len(stages) / math.ceil(len(stages) / most), stack.groups)
    size = min(even, most - most % stack.groups or most)
    return [
        stack.with_stages(stages[start : start + size]) for start in range(0, len(stages), size)
    ]


def _merged(stacks: list[Stack]) -> list[Stack]:
    """Every stage is padded to the fullest of its stack, so like goes with like.

    Two stacks merge if that keeps most tokens real, or is no slower. The cheapest go first.
    """

    def cost(stack: Stack) -> float:
        # On several devices each has only a stage or two, and a step's launches weigh as much.
        launches = _LAUNCHES if stack.groups > 1 else 0
        return max(stack.weighed_tokens(), _FEWEST_TOKENS) + launches

    def merger(first: Stack, second: Stack) -> tuple[float, Stack] | None:
        both = first.with_stages([*first.stages, *second.stages])
        added = cost(both) - cost(first) - cost(second)
        return (added, both) if added <= 0 or both.real_share >= _LEAST_REAL else None

    offers = {pair: merger(*pair) for pair in itertools.combinations(stacks, 2)}
    while open_offers := {pair: offer for pair, offer in offers.items() if offer}:
        pair = min(open_offers, key=lambda pair: open_offers[pair][0])
        both, stacks = open_offers[pair][1], [stack for stack in stacks if stack not in pair]
        offers = {other: offer for other, offer in offers.items() if not set(other) & set(pair)}
        offers |= {(stack, both): merger(stack, both) for stack in stacks}
        stacks.append(both)
    return stacks
