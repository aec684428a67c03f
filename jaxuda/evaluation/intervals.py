"""95% intervals for scores on a random sample of rows. Classes are indices here."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import stats

Classes = Int[np.ndarray, "rows"]

_Z = 1.959964
_DRAWS = 4000
_PRIOR = 0.2
_TAIL = 0.02  # In simulations, tails of 0.025 cover only 93%.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def accuracy(truth: Classes, predicted: Classes) -> Estimate:
    return _wilson(int((truth == predicted).sum()), len(truth))


def f1(truth: Classes, predicted: Classes, classes: int, positive: int | None) -> Estimate:
    """Of the `positive` class or, if there is none, the mean over the classes."""
    if positive is None:
        return _resampled(truth, [predicted], classes, None)
    # F1 is 2J / (1 + J), where J is a plain share: the hits among the rows that either side names.
    real, named = truth == positive, predicted == positive
    share = _wilson(int((real & named).sum()), int((real | named).sum()))
    return Estimate(*(2 * j / (1 + j) for j in share))


def accuracy_difference(truth: Classes, ours: Classes, theirs: Classes) -> Estimate:
    """Paired, by Bonett and Price 2012: one is added to each count of disagreements."""
    gaps = (ours == truth).astype(int) - (theirs == truth)
    count = len(truth) + 2
    ahead, behind = (((gaps == sign).sum() + 1) / count for sign in (1, -1))
    half = _Z * np.sqrt((ahead + behind - (ahead - behind) ** 2) / count)
    ends = np.clip([ahead - behind - half, ahead - behind + half], -1, 1)
    return Estimate(float(gaps.mean()), *ends.tolist())


def f1_difference(
    truth: Classes, ours: Classes, theirs: Classes, classes: int, positive: int | None
) -> Estimate:
    return _resampled(truth, [ours, theirs], classes, positive)


def _wilson(hits: int, rows: int) -> Estimate:
    if not rows:
        return Estimate(0.0, 0.0, 1.0)
    low, high = stats.binomtest(hits, rows).proportion_ci(method="wilson")
    return Estimate(hits / rows, float(low), float(high))


def _resampled(
    truth: Classes, models: list[Classes], classes: int, positive: int | None
) -> Estimate:
    """One model's F1, or the first's less the second's, by the Bayesian bootstrap.

    Each class also gets a fifth of a row that all models get right, and of one that each alone gets
    wrong. Without those, a kind of error that the sample lacks would count as impossible.
    """
    own = np.arange(classes)
    erring = range(-1, len(models))
    added = [
        np.stack([own, *((own + (m == e)) % classes for m in range(len(models)))]) for e in erring
    ]
    seen, counts = np.unique(np.stack([truth, *models]), axis=1, return_counts=True)
    kinds = np.hstack([seen, *added])
    prior = np.full(kinds.shape[1] - len(counts), _PRIOR)
    weights = np.random.default_rng(0).gamma(np.r_[counts, prior], size=(_DRAWS, kinds.shape[1]))
    weights = np.vstack([np.r_[counts, 0 * prior], weights])
    real, *named = (
        np.eye(classes)[side][:, own if positive is None else [positive]] for side in kinds
    )
    scores = [
        (2 * (weights @ (real * one)) / np.maximum(weights @ (real + one), 1e-30)).mean(axis=1)
        for one in named
    ]
    value, *draws = scores[0] - sum(scores[1:])
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))
