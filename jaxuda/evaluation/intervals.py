"""95% intervals for scores on a random sample of rows. Classes are indices here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import stats

Classes = Int[np.ndarray, "rows"]

FEWEST_ROWS = 3

_Z = 1.959964
_DRAWS = 4000
_PRIOR = 0.2
_PRIOR_IN_ALL = 0.8  # With many classes, the prior would otherwise outweigh the errors.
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


def shares(
    truth: Classes,
    predicted: Classes,
    others: Classes,
    classes: int,
    unscored: int = 0,
    known: Sequence[int] | Classes = (),
) -> list[Estimate]:
    """Each class's share, by prediction-powered inference (Angelopoulos et al. 2023).

    The sample is of itself, the rows for which the model predicted `others`, and `unscored` more.
    The population also has rows whose labels are `known`. The sample tells how often the class
    occurs among the rows that are predicted as it, and among the rest. That is the estimator with
    its best weight for hard labels. Its interval is Bayesian, because the normal one fails on a
    class with a handful of rows.
    """
    rng, found = np.random.default_rng(0), []
    total, hit_rate = len(truth) + len(others) + unscored, float(np.mean(truth == predicted))
    for own in range(classes):
        real, named = truth == own, predicted == own
        hits, sizes = (np.array([(x & named).sum(), (x & ~named).sum()]) for x in (real, True))
        left = np.array([(others == own).sum(), (others != own).sum()])
        rates = np.where(sizes > 0, hits / np.maximum(sizes, 1), [hit_rate, 0])
        seen = left + sizes
        value = real.sum() + rates @ (left + unscored * seen / seen.sum())

        more = rng.binomial(unscored, rng.beta(seen[0] + 0.5, seen[1] + 0.5, _DRAWS))
        drawn = rng.beta(hits + 0.5, sizes - hits + 0.5, (_DRAWS, 2))
        counts = real.sum() + rng.binomial(left + np.c_[more, unscored - more], drawn).sum(axis=1)
        # The prior alone would rule out that a class which the sample lacks does not occur.
        low, high = np.quantile(counts, [_TAIL, 1 - _TAIL]) * [real.any(), 1]
        found.append([value, low, high])
    values, lows, highs = np.array(found).T
    given = np.bincount(np.array(known, int), minlength=classes)
    values, lows, highs = (
        (x + given) / (total + len(known)) for x in (values * total / values.sum(), lows, highs)
    )
    ends = np.minimum(lows, values), np.maximum(highs, values)
    return [Estimate(*one) for one in np.stack([values, *ends], axis=1).tolist()]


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


def rare(truth: Classes, classes: int) -> np.ndarray:
    return np.bincount(truth, minlength=classes) < FEWEST_ROWS


def _wilson(hits: int, rows: int) -> Estimate:
    if not rows:
        return Estimate(0.0, 0.0, 1.0)
    low, high = stats.binomtest(hits, rows).proportion_ci(method="wilson")
    return Estimate(hits / rows, float(low), float(high))


def _resampled(
    truth: Classes, models: list[Classes], classes: int, positive: int | None
) -> Estimate:
    """One model's F1, or the first's less the second's, by the Bayesian bootstrap.

    Each class also gets a part of a row that all models get right, and of one that each alone gets
    wrong. Without those, a kind of error that the sample lacks would count as impossible.
    """
    own = np.arange(classes)
    erring = range(-1, len(models))
    added = [
        np.stack([own, *((own + (m == e)) % classes for m in range(len(models)))]) for e in erring
    ]
    seen, counts = np.unique(np.stack([truth, *models]), axis=1, return_counts=True)
    kinds = np.hstack([seen, *added])
    prior = np.full(kinds.shape[1] - len(counts), min(_PRIOR, _PRIOR_IN_ALL / classes))
    weights = np.random.default_rng(0).gamma(np.r_[counts, prior], size=(_DRAWS, kinds.shape[1]))
    weights = np.vstack([np.r_[counts, 0 * prior], weights])
    real, *named = (
        np.eye(classes)[side][:, own if positive is None else [positive]] for side in kinds
    )
    scores = [
        2 * (weights @ (real * one)) / np.maximum(weights @ (real + one), 1e-30) for one in named
    ]
    each = scores[0] - sum(scores[1:])
    occurs = weights[0] @ (real + sum(named)) > 0
    value = each[0, occurs].mean() if occurs.any() else 0.0
    # In a mean over classes, one that the sample hardly has may score anything.
    unknown = rare(truth, classes) if positive is None else np.zeros(1, bool)
    known = each[:, ~unknown].sum(axis=1)
    ends = np.quantile(known[1:], [_TAIL, 1 - _TAIL])
    if positive is None:
        # F1 on few rows is biased, and the draws repeat that. Over classes it does not average out.
        ends += np.sort([0, 2 * (known[0] - known[1:].mean())])
    bounds = np.array([1 - len(models), 1])
    low, high = np.clip((ends + unknown.sum() * bounds) / len(unknown), *bounds)
    return Estimate(float(value), float(min(low, value)), float(max(high, value)))
