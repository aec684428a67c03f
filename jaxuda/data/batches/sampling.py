"""Which examples form each step: a pure function of (seed, step)."""

import functools
import itertools
import math
import zlib
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from jaxuda.data.batches.examples import LABEL, Corpus, Examples, concatenate
from jaxuda.system.fingerprint import identity

# Enough batches to even out their lengths, and few enough to mask in a moment.
_MAX_WINDOW = 512
_ORDER, _WINDOW, _VIEW = range(3)
_SWAP_ROUNDS = 8
_VARYING = 2  # Tokens. Masked answers vary by more, and the words of labels by less.
_EVEN_ENOUGH = 0.02  # Of a batch's total length.


@identity("Stream")
@dataclass(frozen=True, eq=False)
class Stream:
    """Endless batches: by shuffled epochs or, given each example's chance, with replacement.

    Its declared version is the sampler's: raise it when a `Sampler` would draw other batches.
    """

    corpus: Corpus
    batch_size: int
    balance_lengths: bool = True
    chances: Float[np.ndarray, "examples"] | None = None
    row_width: int | None = None  # By default, the cheapest for these lengths.
    # A stream whose very rows it draws, in their order. Its own corpus has another view of each.
    follows: "Stream | None" = None
    # The model whose tokens it has, unless that is the run's own.
    backbone_name: str = field(default="", compare=False)

    @functools.cached_property
    def checksum(self) -> int:
        """Of its texts alone, whatever answers or values go with them."""
        return zlib.crc32(self.corpus.texts.tokens.astype("<i4").tobytes())

    def sides(self, examples: Examples) -> Int[np.ndarray, "examples 2"]:
        """The lengths of input and answer that batches are evened out by."""
        if examples.choices == 1:
            return examples.lengths
        # Only a right answer counts, so that scoring every label changes no batch.
        answers = examples.answers.lengths.reshape(-1, examples.choices)
        labels = examples.values.get(LABEL)
        right = 0 * answers[:, 0] if labels is None else answers[np.arange(len(labels)), labels]
        return np.stack([examples.inputs.lengths, right], axis=1)

    def sizes(self, examples: Examples) -> Int[np.ndarray, "examples"]:
        return self.sides(examples).max(axis=1)

    @functools.cached_property
    def form(self) -> Hashable:
        """What decides the shape of a batch, besides its rows."""
        one = self.corpus.draw(np.zeros(1, int), np.random.default_rng(0))
        values = frozenset((name, x.shape, x.dtype) for name, x in one.values.items())
        return self.batch_size, one.choices, values


class Sampler:
    """Reads a stream at any step.

    Shuffled epochs are laid end to end and cut into windows of at most an epoch. A window is
    dealt into batches, so balancing changes who shares a batch, and not how often one is drawn.
    """

    def __init__(self, stream: Stream, seed: int, salt: int = 0) -> None:
        """`salt` sets apart the streams of one stage."""
        self._stream = stream
        self.window = min(max(1, len(stream.corpus) // stream.batch_size), _MAX_WINDOW)  # In steps.
        self._dealt = functools.lru_cache(3)(
            functools.partial(_deal, stream, (seed, salt), self.window)
        )

    def batch(self, step: int) -> Examples:
        return self.batches(range(step, step + 1))

    def batches(self, steps: range, parts: int = 1) -> Examples:
        """One after the other. Each is in `parts` of equal size and near-equal length."""
        found = []
        for window, within in itertools.groupby(steps, lambda step: step // self.window):
            examples, batches, sizes = self._dealt(window)
            chosen = batches[[step % self.window for step in within]]
            if parts > 1:
                chosen = np.array([batch[balance(sizes[batch], parts)] for batch in chosen])
            found.append(examples.take(chosen.ravel()))
        return concatenate(found)

    def prepare(self, step: int) -> None:
        """Deals that step's window now. Another thread may call it."""
        self._dealt(step // self.window)

    @property
    def drift(self) -> float:
        """How much a window's mean varies, in standard deviations of its examples."""
        size = self.window * self._stream.batch_size
        covered = min(1, size / len(self._stream.corpus)) if self._stream.chances is None else 0
        return math.sqrt((1 - covered) / size)


def _deal(
    stream: Stream, entropy: tuple[int, int], batches: int, window: int
) -> tuple[Examples, Int[np.ndarray, "batches batch_size"], Int[np.ndarray, "examples"]]:
    """A window's examples, those of each batch, and the sizes by which they were dealt."""

    def rng_for(purpose: int, index: int) -> np.random.Generator:
        return np.random.default_rng([*entropy, purpose, index])

    view, stream = stream, stream.follows or stream
    size, count = batches * stream.batch_size, len(stream.corpus)
    if stream.chances is None:
        first, offset = divmod(window * size, count)
        last = ((window + 1) * size - 1) // count
        epochs = [rng_for(_ORDER, epoch).permutation(count) for epoch in range(first, last + 1)]
        indices = np.concatenate(epochs)[offset : offset + size]
    else:
        indices = rng_for(_ORDER, window).choice(count, size, p=stream.chances)
    rng = rng_for(_WINDOW, window)
    examples = stream.corpus.draw(indices, rng)
    sides = stream.sides(examples)
    if view is not stream:
        examples = view.corpus.draw(indices, rng_for(_VIEW + view.checksum, window))
    if not stream.balance_lengths:
        return examples, np.arange(size).reshape(batches, -1), sides.max(axis=1)
    dealt = balance(sides.max(axis=1), batches)
    if sides.std(axis=0).min() > _VARYING:
        _even_both_sides(dealt, sides, rng)
    return examples, rng.permutation(dealt), sides.max(axis=1)


def salts(streams: Mapping[str, Stream]) -> dict[str, int]:
    """A stream's texts decide its draws, so all methods draw alike. Two in one stage draw apart."""
    found, seen = {}, Counter[int]()
    for name, stream in sorted(streams.items()):
        if not stream.follows:
            found[name] = stream.checksum + seen[stream.checksum]
            seen[stream.checksum] += 1
    for name, stream in streams.items():
        if leader := stream.follows:
            its_own = (found[other] for other in sorted(streams) if streams[other] is leader)
            found[name] = next(its_own, leader.checksum)
    return found


def class_balanced(
    labels: Int[np.ndarray, "examples"], full_size: int = 1
) -> Float[np.ndarray, "examples"]:
    """The chances with which every class is drawn equally often.

    A class of fewer rows than `full_size` is drawn less often, in proportion.
    """
    inverse = 1 / np.maximum(np.bincount(labels), full_size)[labels]
    return inverse / inverse.sum()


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
    for _ in range(_SWAP_ROUNDS):
        _swap(dealt.T, lengths)
    return dealt.T


def _swap(dealt: Int[np.ndarray, "batches batch_size"], lengths: Int[np.ndarray, "n"]) -> None:
    """Pairs heavy batches with light ones, and trades the two examples that best close the gap.

    Bands alone cannot make up for the rare text that is far longer than the rest.
    """
    totals = lengths[dealt].sum(axis=1)
    order = np.argsort(totals, kind="stable")
    light, heavy = order[: len(order) // 2], order[::-1][: len(order) // 2]
    gaps = totals[heavy] - totals[light]
    light, heavy, gaps = (x[gaps > _EVEN_ENOUGH * totals.mean()] for x in (light, heavy, gaps))
    size = dealt.shape[1]
    moved = lengths[dealt[heavy]][:, :, None] - lengths[dealt[light]][:, None, :]
    left = np.abs(gaps[:, None] - 2 * moved.reshape(-1, size * size))
    given, taken = np.divmod(left.argmin(axis=1), size)
    heavy, light, given, taken = (x[left.min(axis=1) < gaps] for x in (heavy, light, given, taken))
    dealt[heavy, given], dealt[light, taken] = dealt[light, taken], dealt[heavy, given]


def _even_both_sides(
    dealt: Int[np.ndarray, "batches batch_size"],
    sides: Int[np.ndarray, "n 2"],
    rng: np.random.Generator,
) -> None:
    """Evens out the totals of both inputs and answers, by trades within each band of lengths.

    Every row is as wide as the fullest batch needs, and an answer token costs more than an input's.
    """
    pairs, weights = len(dealt) // 2, 1 / sides.mean(axis=0)
    for _ in range(_SWAP_ROUNDS):
        totals = sides[dealt].sum(axis=1)
        order = np.argsort(totals[:, 1] + rng.random(len(dealt)))
        light, heavy = order[:pairs], order[::-1][:pairs]
        gaps = (totals[heavy] - totals[light])[:, None]
        left = np.square(gaps - 2 * (sides[dealt[heavy]] - sides[dealt[light]])) @ weights
        better = left.min(axis=1) < np.square(gaps[:, 0]) @ weights
        heavy, light, band = heavy[better], light[better], left.argmin(axis=1)[better]
        dealt[heavy, band], dealt[light, band] = dealt[light, band], dealt[heavy, band]
