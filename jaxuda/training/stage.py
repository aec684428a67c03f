"""A stage: one stretch of training, described as a value."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
from jaxtyping import Array, Float

from jaxuda.data.packing import Packed
from jaxuda.data.sampling import Stream
from jaxuda.models.peft import Params
from jaxuda.models.prompt_model import Outputs, PromptModel

Scalar = Float[Array, ""]
Batches = Mapping[str, Packed[Array]]  # One for each stream, by name.
Forward = Callable[[Packed[Array]], Outputs]  # The model as it now is, with dropout on.
# (model, batches, options, progress from 0 to 1) -> the loss, and any terms to log beside it.
Loss = Callable[[Forward, Batches, Any, Scalar], tuple[Scalar, dict[str, Scalar]]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Schedule:
    """Adam with clipping, a linear warm-up and a linear decay. Stacked runs may differ in it."""

    steps: int
    learning_rate: float
    warmup_steps: int
    clip_norm: float


@dataclass(frozen=True)
class Result:
    """A finished stage. Its fingerprint stands for the rest."""

    fingerprint: str
    params: Params = field(compare=False, repr=False)
    summary: dict[str, Any] = field(compare=False)


@dataclass(frozen=True)
class Stage:
    """Everything that decides a result, besides the frozen weights, and a name to show.

    `options` is a frozen dataclass that is registered as a pytree. Its leaves are traced, so
    stages that differ only in them are stacked.
    """

    name: str = field(compare=False)
    model: PromptModel
    loss: Loss
    streams: Mapping[str, Stream]
    schedule: Schedule
    seed: int
    options: Any = None
    start: Result | None = None  # None starts from the pretrained model.


# A method: it yields stages that can train side by side, and is sent their results in order.
Plan = Generator[list[Stage], list[Result], Result]
