"""Chooses the shape of a stream's batches from its lengths."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxuda.data.batches.packing import Packed, Widths, fill_rows, plan_rows
from jaxuda.data.batches.sampling import Sampler, Stream

_SAMPLED_EXAMPLES, _SAMPLED_STEPS = 8192, 512
# Costs in units of one input token's matrix products, from the FLOPs of the T5 shapes.
ANSWER_COST = 2.0  # The decoder's layers, and the projection onto the vocabulary.
_ATTENTION_COST = 1 / 2048  # For each token of the row.
_SHAPE_COST = 0.2  # A second compilation must save this share of the work.
_DEVIATIONS = 3
_UNEVEN = 0.7  # With fewer real tokens than this, one shape for every step wastes too much.
_WIDEST = 512  # Wider rows are tried only if one text needs them.


class Layout(NamedTuple):
    """The shape of a stream's batches throughout a stage."""

    widths: Widths
    rows: int  # Enough for nearly every step.

    def rows_for(self, needed: int) -> int:
        """Each row count is a compilation, so rare fuller steps climb a short ladder."""
        rows = self.rows
        while rows < needed:
            rows = math.ceil(rows * 1.25)
        return rows


class Demand(NamedTuple):
    """What a stream's batches need of a layout."""

    tokens: float  # The real ones of a batch, on average.
    layouts: tuple[Layout, ...]  # Each holds its batches. They have ever more and narrower rows.


def measure_demand(stream: Stream, microbatches: int, multiple: int = 8) -> Demand:
    """Its layouts hold every batch, unless the width is given or the batches are too uneven."""
    sample, growth = _sample(stream, microbatches)
    least = Widths(*stream.corpus.longest())
    totals = sample.sum(axis=1)
    tokens = float(totals.sum(axis=1).mean())
    if not stream.row_width:
        # A stage has far more steps than the sample, and one fuller step costs a compilation.
        margins = growth + 2.5 * totals.std(axis=0) / np.maximum(totals.mean(axis=0), 1)
        layouts = _tight_layouts(sample, margins, least, multiple)
        best = shared_layout([Demand(tokens, layouts)])
        if tokens >= _UNEVEN * best.rows * (sum(best.widths) - multiple):
            return Demand(tokens, layouts)
    # A part of the sample, as each candidate packs all of its batches.
    grown = np.minimum(least, np.rint(growth * sample[: max(4, len(sample) // 4)]).astype(int))
    return Demand(tokens, (_growing_layout(grown, least, stream.row_width),))


def shared_layout(demands: Iterable[Demand], shards: int = 1) -> Layout:
    """The cheapest that holds the batches of them all, with its rows split `shards` ways."""
    options = [demand.layouts for demand in demands]

    def with_rows(rows: int) -> Layout:
        narrowest = (max(own, key=lambda x: x.rows * (x.rows <= rows)).widths for own in options)
        return Layout(Widths(*map(max, zip(*narrowest, strict=True))), rows)

    def cost(layout: Layout) -> float:
        return round_up(layout.rows, shards) * row_cost(layout.widths)

    fewest = max(own[0].rows for own in options)
    counts = {max(fewest, layout.rows) for own in options for layout in own}
    return min(map(with_rows, sorted(counts)), key=cost)


def _sample(stream: Stream, microbatches: int) -> tuple[Int[np.ndarray, "batches size 2"], float]:
    """The lengths of some batches, and how much longer those of another window may be."""
    sampler = Sampler(stream, seed=0)
    steps = min(max(4, _SAMPLED_EXAMPLES // stream.batch_size), _SAMPLED_STEPS)
    lengths = sampler.batches(range(steps), microbatches).lengths
    sizes = lengths.max(axis=1)
    growth = 1 + _DEVIATIONS * sampler.drift * sizes.std() / sizes.mean()
    return lengths.reshape(steps * microbatches, -1, 2), growth


def _tight_layouts(
    sample: np.ndarray, margins: np.ndarray, least: Widths, multiple: int
) -> tuple[Layout, ...]:
    """For each of some counts of rows, the narrowest widths that hold every batch."""
    sample = np.minimum(least, np.rint(margins * sample).astype(int))
    fullest = sample.sum(axis=1).max(axis=0)
    lead = int(fullest.argmax())  # The longer side. The other is widened only if it must be.
    steps = np.where(np.arange(2) == lead, multiple, 8)
    rows, layouts = math.ceil(fullest[lead] / max(least[lead], _WIDEST)), []
    while True:
        widths = (np.ceil(np.maximum(least, fullest / rows) / steps) * steps).astype(int)
        for lengths in sample:
            while len(plan_rows(lengths, Widths(*widths.tolist()), rows)) > rows:
                loose = np.where(np.arange(2) == lead, widths, fullest.max())
                fits = len(plan_rows(lengths, Widths(*loose.tolist()), rows)) <= rows
                side = 1 - lead if fits else lead
                widths[side] += steps[side]
        layouts.append(Layout(Widths(*widths.tolist()), rows))
        rows = max(rows + 1, int(rows * 1.2))
        # Rows of a text or two pack so rigidly that a sample says little about the rest.
        if widths[lead] < least[lead] + multiple or 2 * rows > sample.shape[1]:
            return tuple(layouts)


def _growing_layout(sample: np.ndarray, least: Widths, given_width: int | None) -> Layout:
    """The cheapest if its fuller steps take more rows."""
    inputs, answers = sample.sum(axis=(0, 1))
    priced = []
    for widths in _candidates(least, answers / inputs, given_width):
        needed = [len(plan_rows(lengths, widths)) for lengths in sample]
        layouts = [Layout(widths, rows) for rows in set(needed)]
        priced += [(_cost(layout, needed), layout) for layout in layouts]
    return min(priced)[1]


def blank_batch(stream: Stream, widths: Widths, rows: int, parts: int = 1) -> Packed[np.ndarray]:
    """A batch with no text, or one of its `parts`, for work that needs only its shapes."""
    examples = stream.corpus.draw(
        np.zeros(stream.batch_size // parts, int), np.random.default_rng(0)
    )
    return fill_rows(examples, [], widths, rows)


def row_cost(widths: Widths) -> float:
    return (widths.inputs + ANSWER_COST * widths.answers) * (1 + _ATTENTION_COST * max(widths))


def _cost(layout: Layout, needed: list[int]) -> float:
    rows = [layout.rows_for(count) for count in needed]
    return sum(rows) * row_cost(layout.widths) * (1 + _SHAPE_COST * (len(set(rows)) - 1))


def _candidates(least: Widths, answers_per_input: float, given: int | None) -> set[Widths]:
    if answers_per_input > 1:  # The longer side leads, as in next-token prediction.
        mirrored = _candidates(Widths(*reversed(least)), 1 / answers_per_input, given)
        return {Widths(*reversed(widths)) for widths in mirrored}
    narrowest = round_up(least.inputs, 16)
    if given:  # One coarse choice, on which streams of like lengths agree.
        width = max(given, narrowest)
        return {Widths(width, round_up(max(least.answers, 1.25 * answers_per_input * width), 16))}
    return {
        Widths(width, round_up(max(least.answers, slack * answers_per_input * width), 8))
        for width in range(narrowest, max(narrowest, _WIDEST) + 1, 16)
        for slack in (1.0, 1.25, 1.6, 2.2)
    }


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
