"""Which examples form each step: a pure function of (seed, step)."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxuda.data.examples import Corpus, Examples

# Enough batches to even out their lengths, and few enough to mask in a moment.
_MAX_WINDOW = 256
_ORDER, _WINDOW = range(2)


@dataclass(frozen=True, eq=False)
class Stream:
    """Endless batches from a corpus."""

    corpus: Corpus
    batch_size: int
    balance_lengths: bool = True


class Sampler:
    """Reads a stream at any step.

    Shuffled epochs are laid end to end and cut into windows of at most an epoch. A window is
    dealt into batches, so balancing changes who shares a batch, and not how often one is drawn.
    """

    def __init__(self, stream: Stream, seed: int, salt: int = 0) -> None:
        """`salt` sets apart the streams of one stage."""
        self._stream = stream
        self._entropy = (seed, salt)
        self._batches = min(max(1, len(stream.corpus) // stream.batch_size), _MAX_WINDOW)
        self._held: tuple[int, Examples, np.ndarray] | None = None

    def batch(self, step: int) -> Examples:
        window, index = divmod(step, self._batches)
        if self._held is None or self._held[0] != window:
            self._held = (window, *self._deal(window))
        _, examples, batches = self._held
        return examples.take(batches[index])

    def _deal(self, window: int) -> tuple[Examples, Int[np.ndarray, "batches batch_size"]]:
        corpus, size = self._stream.corpus, self._batches * self._stream.batch_size
        first, offset = divmod(window * size, len(corpus))
        last = ((window + 1) * size - 1) // len(corpus)
        epochs = [self._rng(_ORDER, e).permutation(len(corpus)) for e in range(first, last + 1)]
        rng = self._rng(_WINDOW, window)
        examples = corpus.draw(np.concatenate(epochs)[offset : offset + size], rng)
        if not self._stream.balance_lengths:
            return examples, np.arange(size).reshape(self._batches, -1)
        return examples, rng.permutation(balance(examples.inputs.lengths, self._batches))

    def _rng(self, purpose: int, index: int) -> np.random.Generator:
        return np.random.default_rng([*self._entropy, purpose, index])


def balance(lengths: Int[np.ndarray, "n"], batches: int) -> Int[np.ndarray, "batches batch_size"]:
    """Deals examples into batches of near-equal total length.

    Each batch gets one example from each band of lengths: the longest left goes to the lightest.
    """
    bands = np.argsort(-lengths, kind="stable").reshape(-1, batches)
    dealt = np.empty_like(bands)
    totals = np.zeros(batches, np.int64)
    for band, hand in zip(bands, dealt, strict=True):
        hand[np.argsort(totals, kind="stable")] = band
        totals += lengths[hand]
    return dealt.T
