"""Real targets with their sources, resampled as the checks of drift and of intervals need."""

import os
from pathlib import Path

import numpy as np

from jaxuda.config.freeze import freeze
from jaxuda.data.benchmarks.amazon import PAPER_DOMAINS
from jaxuda.data.benchmarks.tweets import ILLNESS, INCIDENT, TUNING
from jaxuda.data.domains import Domain, pool
from jaxuda.data.loading import load_problem

POSITIVE = "positive"
REPORTED_EVENTS = "colorado_wildfires", "ny_train_crash"
OTHER_EVENTS = "alberta_floods", "australia_bushfire", "colorado_floods", "la_airport_shootings"

_TARGET_ROWS = 2000
_TWEETS = {
    target: name
    for name, tweets in (("incident", INCIDENT), ("illness", ILLNESS), ("tuning", TUNING))
    for target in tweets.domains
}


def domains(target: str) -> tuple[list[Domain], Domain]:
    """With the suffix ",rare" or ",common", a third of the source's positives, or three times.

    With ",even", half are positive. With ",viral", a tenth are copies of one positive text.
    """
    name, _, resampling = target.partition(",")
    if name in _TWEETS:
        keys: dict[str, object] = {"data.benchmark": _TWEETS[name], "data.target": name}
    elif name in PAPER_DOMAINS:
        others = [domain for domain in PAPER_DOMAINS if domain != name]
        keys = {"data.benchmark": "amazon", "data.source": others, "data.target": name}
    else:
        folder = Path(os.environ.get("JAXUDA_DATA", ""), "crisislex")
        events = OTHER_EVENTS + REPORTED_EVENTS * (name in REPORTED_EVENTS)
        keys = {"data.source": [folder / f"{event}.csv" for event in events if event != name]}
        keys |= {"data.target": folder / f"{name}.csv", "data.label_map": {"Not labeled": None}}
    problem = load_problem(freeze(keys | {"data.holdout": 0}))
    rows = problem.target_test.labelled()
    if resampling == "viral":
        rows = rows.take([*range(len(rows)), *[rows.labels.index(POSITIVE)] * (len(rows) // 9)])
    elif resampling:
        usual = np.mean(np.array(pool(problem.sources).labels) == POSITIVE)
        shares = {"rare": usual * (1 / 3), "common": usual * 3, "even": 0.5}
        rows = _resampled(rows, float(shares[resampling]))
    chosen = np.random.default_rng(0).permutation(len(rows))[:_TARGET_ROWS]
    return [*problem.sources], rows.take(np.sort(chosen))


def _resampled(target: Domain, share: float) -> Domain:
    """The most rows that have that share of positives, with none twice."""
    rng, is_positive = np.random.default_rng(0), np.array(target.labels) == POSITIVE
    positives, negatives = (rng.permutation(np.flatnonzero(is_positive == x)) for x in (1, 0))
    rows = min(len(positives) / share, len(negatives) / (1 - share))
    kept = positives[: round(rows * share)], negatives[: round(rows * (1 - share))]
    return target.take(np.sort(np.concatenate(kept)))
