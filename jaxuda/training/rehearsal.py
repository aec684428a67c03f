"""Stages with nothing trained: what they would cost, and results that stand in for theirs."""

import functools
from collections import Counter
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxuda.data.layout import blank_batch
from jaxuda.data.packing import Packed, Widths
from jaxuda.data.sampling import Sampler, Stream
from jaxuda.models.flops import forward_flops, training_flops
from jaxuda.models.head_model import HeadModel
from jaxuda.models.networks import weight_shapes
from jaxuda.models.outputs import Outputs
from jaxuda.models.peft import Params
from jaxuda.training.forward import Forward
from jaxuda.training.inference import Inferred
from jaxuda.training.stacking import Run
from jaxuda.training.stage import Batches, Result, Stage

_SAMPLED_STEPS = 32


class _Counting(Forward):
    """Notes each batch that goes through the network."""

    passes: list[Packed[Array]]

    def __call__(self, batch: Packed[Array], **which: int) -> Outputs:
        self.passes.append(batch)
        return super().__call__(batch, **which)

    def every_head(self, batch: Packed[Array]) -> tuple[list[Array], list[Array]]:
        assert isinstance(self.model, HeadModel)
        self.passes += [batch] * len(set(self.model.ensemble.encoders))
        return super().every_head(batch)


def trace_loss(stage: Stage) -> tuple[Any, Counter[str]]:
    """The shapes of what the loss returns, and how often it runs the network on each stream."""
    blanks = {n: blank_batch(s, Widths(*s.corpus.longest()), 1) for n, s in stage.streams.items()}
    passes: Counter[str] = Counter()

    def run(frozen: Params, batches: Batches, options: Any) -> Any:
        model = _Counting(stage.model, frozen, stage.first_params(frozen), jax.random.key(0))
        model.passes = []
        found = stage.loss(model, batches, options, jax.numpy.float32(0))
        # By its segments, which a loss that edits a batch's tokens or values leaves as they are.
        for name, batch in batches.items():
            passes[name] = sum(one.input_segments is batch.input_segments for one in model.passes)
        return found

    return jax.eval_shape(run, weight_shapes(stage.model.config), blanks, stage.options), passes


class Estimator:
    """The useful FLOPs of stages. It remembers what the stages of a sweep have in common."""

    def __init__(self) -> None:
        self._passes: dict[Hashable, Counter[str]] = {}
        self._per_step = functools.cache(_flops_a_step)

    def __call__(self, stage: Stage) -> float:
        outputs = sum(sum(forward_flops(stage.model.config, x)) for x in stage.outputs.values())
        return stage.schedule.steps * self.step(stage) + outputs

    def step(self, stage: Stage) -> float:
        kind = stage.model, stage.loss, jax.tree.structure(stage.options), tuple(stage.streams)
        if kind not in self._passes:
            self._passes[kind] = trace_loss(stage)[1]
        return sum(
            count * self._per_step(stage.model, stage.streams[name])
            for name, count in self._passes[kind].items()
        )


def _flops_a_step(model: Any, stream: Stream) -> float:
    batches = map(Sampler(stream, seed=0).batch, range(_SAMPLED_STEPS))
    return float(np.mean([training_flops(model, examples) for examples in batches]))


def stand_in_result(run: Run) -> Result:
    """Parameters of zeros and random outputs, which take up next to no memory."""
    stage = run.stage

    @functools.cache
    def params() -> Params:
        shapes = jax.eval_shape(stage.first_params, weight_shapes(stage.model.config))
        return jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), shapes)

    def outputs() -> dict[str, Inferred]:
        rng, found = np.random.default_rng(int(run.fingerprint, 16)), {}
        for name, examples in stage.outputs.items():
            classes = getattr(stage.model, "classes", examples.choices)
            scores = rng.random((len(examples), classes), np.float32)
            vectors = np.broadcast_to(scores[:, :1], (len(examples), stage.model.config.width))
            found[name] = Inferred(vectors, scores)
        return found

    return Result(run.fingerprint, {"fingerprint": run.fingerprint}, params, outputs)
