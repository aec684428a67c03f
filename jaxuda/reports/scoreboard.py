"""A sweep's scores by method, pair and seed, and the statistics of its table."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jaxuda.errors import unknown
from jaxuda.evaluation.significance import Comparison, compare

SOURCE, TARGET = "source", "target"


class Arm(NamedTuple):
    """One line of the table: a method or variant, at one value of each swept key."""

    variant: str
    settings: tuple[tuple[str, str], ...] = ()
    note: str = ""
    upper_bound: bool = False

    def name(self, but: str = "") -> str:
        """Without the swept key `but`."""
        settings = (f"{key}={value}" for key, value in self.settings if key != but)
        return ", ".join([self.variant + (f" ({self.note})" if self.note else ""), *settings])


class Entry(NamedTuple):
    arm: Arm
    pair: str
    seed: int
    status: str  # "finished", "failed" or "unfinished".
    scores: dict[str, float]  # In percent: each side's, and any `precision` and `recall`.


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # The sample's, over seeds.


def _spread(values: Sequence[float]) -> Spread:
    return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


class Scoreboard:
    def __init__(self, entries: Sequence[Entry], metric: str, baseline: str) -> None:
        """`baseline` is a variant, or the whole name of one arm."""
        self.entries, self.metric, self.baseline = entries, metric, baseline
        self.arms = list(dict.fromkeys(entry.arm for entry in entries))
        self.pairs = list(dict.fromkeys(entry.pair for entry in entries))
        self.seeds = list(dict.fromkeys(entry.seed for entry in entries))
        self._cells: dict[tuple[Arm, str], list[Entry]] = defaultdict(list)
        for entry in entries:
            self._cells[entry.arm, entry.pair].append(entry)
        known = [name for arm in self.arms for name in (arm.variant, arm.name())]
        if baseline not in known:
            raise unknown("baseline", baseline, dict.fromkeys(known))

    @property
    def unit(self) -> str:
        """What a comparison counts."""
        return "pairs" if len(self.pairs) > 1 else "seeds"

    def has(self, score: str) -> bool:
        return any(score in entry.scores for entry in self.entries)

    def runs(self, arm: Arm, pair: str | None = None) -> list[Entry]:
        return [
            entry for one in ([pair] if pair else self.pairs) for entry in self._cells[arm, one]
        ]

    def spread(self, arm: Arm, score: str, pair: str | None = None) -> Spread | None:
        """On one pair, or the mean over all. That needs a score on each, or it would mislead."""
        each = [self._by_seed(arm, one, score) for one in ([pair] if pair else self.pairs)]
        if not all(each):
            return None
        mean = statistics.fmean(statistics.fmean(scores.values()) for scores in each)
        whole = [seed for seed in self.seeds if all(seed in scores for scores in each)]
        means = [statistics.fmean(scores[seed] for scores in each) for seed in whole]
        return Spread(mean, _spread(means).deviation if means else None)

    def rival(self, arm: Arm) -> Arm | None:
        """The baseline at the same settings, as far as it has them."""
        named = [other for other in self.arms if other.name() == self.baseline]
        alike = [
            other
            for other in self.arms
            if other.variant == self.baseline and set(other.settings) <= set(arm.settings)
        ]
        return next((found for found in (named or alike)[:1] if found != arm), None)

    def comparison(self, arm: Arm, pair: str | None = None) -> Comparison | None:
        """With its rival on the target: over pairs or, on a single pair, over seeds."""
        if (rival := self.rival(arm)) is None:
            return None
        pairs, units = [pair] if pair else self.pairs, []
        for one in pairs:
            ours, theirs = (self._by_seed(side, one, TARGET) for side in (arm, rival))
            both = [(ours[seed], theirs[seed]) for seed in ours if seed in theirs]
            if both and len(pairs) > 1:
                both = [
                    (statistics.fmean(x for x, _ in both), statistics.fmean(y for _, y in both))
                ]
            units += both
        return compare(*zip(*units, strict=True)) if units else None

    def _by_seed(self, arm: Arm, pair: str, score: str) -> dict[int, float]:
        return {e.seed: e.scores[score] for e in self._cells[arm, pair] if score in e.scores}
