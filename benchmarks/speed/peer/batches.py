"""The two ways in which the peer draws a stage's batches. It pads each to its longest text."""

import dataclasses
from collections.abc import Callable

import numpy as np

from benchmarks.speed.peer.steps import Batch
from jaxuda.data.batches.examples import Examples
from jaxuda.data.batches.sampling import Sampler, Stream
from jaxuda.training.stage import Stage

Batches = Callable[[int], Batch]  # By step.

_GROUPED_BATCHES = 50  # As in transformers' `group_by_length`.


def shuffled(stage: Stage) -> Batches:
    samplers = {
        name: Sampler(dataclasses.replace(stream, balance_lengths=False), stage.seed, salt)
        for salt, (name, stream) in enumerate(stage.streams.items())
    }
    return lambda step: {name: sampler.batch(step) for name, sampler in samplers.items()}


def grouped(stage: Stage, steps: int) -> Batches:
    """Batches of like lengths. Each turn's `steps` span them evenly, from short to long."""
    groups = {name: _from_short_to_long(stream) for name, stream in stage.streams.items()}

    def batch(step: int) -> Batch:
        turn, place = divmod(step, steps)
        share = (place + (0.5 + 0.382 * turn) % 1) / steps
        return {name: own[int(share * _GROUPED_BATCHES)] for name, own in groups.items()}

    return batch


def _from_short_to_long(stream: Stream) -> list[Examples]:
    rng = np.random.default_rng(0)
    rows = rng.choice(len(stream.corpus), _GROUPED_BATCHES * stream.batch_size, p=stream.chances)
    drawn = stream.corpus.draw(rows, rng)
    batches = np.argsort(stream.sizes(drawn)).reshape(_GROUPED_BATCHES, -1)
    return [drawn.take(batch) for batch in batches]
