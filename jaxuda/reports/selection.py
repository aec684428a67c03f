"""Chooses each method's settings and checkpoint, as DomainBed does (Gulrajani and Lopez-Paz 2021).

A choice by the held-out source score is one that a user could make. One by the target's is not.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxuda.reports.scoreboard import SOURCE, TARGET, Arm, Scoreboard

_TIE = 9  # Decimals. Means of equal scores may differ by their rounding.


class Candidate(NamedTuple):
    arm: Arm
    step: int | None  # None for the finished model.
    scores: dict[int, Mapping[str, float]]  # Each side's, by seed.

    @property
    def settings(self) -> str:
        named = [f"{key}={value}" for key, value in self.arm.settings]
        return ", ".join(named if self.step is None else [*named, f"step {self.step}"])

    def of(self, side: str) -> dict[int, float]:
        return {seed: scores[side] for seed, scores in self.scores.items() if side in scores}


class Selection(NamedTuple):
    method: Arm  # With no settings.
    checkpoints: bool  # Whether the step is chosen too.
    chosen: dict[str, dict[str, Candidate | None]]  # By pair, and by the side that chose it.


def selections(board: Scoreboard) -> Iterator[Selection]:
    """Each pair has a choice of its own: one pair's source is another's target."""
    methods: dict[Arm, list[Arm]] = defaultdict(list)
    for arm in board.arms:
        methods[arm._replace(settings=(), fixed=())].append(arm)
    for method, arms in methods.items():
        has_curves = any(entry.curve for arm in arms for entry in board.runs(arm))
        for checkpoints in (False, True)[: 1 + has_curves]:
            chosen = {}
            for pair in board.pairs:
                found = [x for arm in arms for x in _candidates(board, arm, pair, checkpoints)]
                chosen[pair] = {side: _best(found, side) for side in (SOURCE, TARGET)}
            yield Selection(method, checkpoints, chosen)


def _candidates(board: Scoreboard, arm: Arm, pair: str, checkpoints: bool) -> list[Candidate]:
    runs = board.runs(arm, pair)
    if not checkpoints:
        return [Candidate(arm, None, {run.seed: run.scores for run in runs})]
    steps = sorted({step for run in runs for step in run.curve}, reverse=True)
    return [
        Candidate(arm, step, {run.seed: run.curve[step] for run in runs if step in run.curve})
        for step in steps
    ]


def _best(candidates: Sequence[Candidate], side: str) -> Candidate | None:
    """By the mean over seeds. One that lacks seeds could win by luck. The first wins a tie."""

    def rank(one: Candidate) -> tuple[int, float]:
        scores = one.of(side).values()
        return len(scores), round(statistics.fmean(scores), _TIE)

    return max((one for one in candidates if one.of(side)), key=rank, default=None)


def selection_records(board: Scoreboard) -> list[dict[str, Any]]:
    """One for each method, pair and way of choosing."""
    return [
        {
            "method": method.name(),
            "pair": pair,
            "chosen_by": side,
            "upper_bound": method.upper_bound or side == TARGET,
            **({"target_labels": method.target_labels} if board.has_target_labels else {}),
            "metric": board.metric,
            "step": one.step,
            **dict(one.arm.settings),
            **{x: statistics.fmean(one.of(x).values()) for x in (SOURCE, TARGET) if one.of(x)},
        }
        for method, _, chosen in selections(board)
        for pair, sides in chosen.items()
        for side, one in sides.items()
        if one
    ]
