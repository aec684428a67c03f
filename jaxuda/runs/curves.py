"""Scores during training: the rows that a run's stages are scored on, and the curves of those."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuda.data.domains import Domain
from jaxuda.errors import DivergedError
from jaxuda.evaluation.metrics import classification_scores
from jaxuda.methods.task import Task
from jaxuda.system.fingerprint import fingerprint
from jaxuda.training.stage import Plan, Scoring, Trained

_METRICS = ("accuracy", "f1", "macro_f1")


def scorings(task: Task, source: Domain, target: Domain) -> dict[str, Scoring]:
    """Of each side's labelled rows, by their checksum."""
    positive, found = None if task.positive is None else task.labels[task.positive], {}
    for side, domain in {"source": source, "target": target}.items():
        if len(rows := domain.labelled()):
            checksum = fingerprint(side, rows.checksum(), positive)
            if (key := ("scoring", checksum, task.codec)) not in task.built:
                score = functools.partial(_scores, rows.labels, task.labels, positive)
                task.built[key] = Scoring(side, rows.name, task.codec.unlabelled(rows.texts), score)
            found[checksum] = task.built[key]
    return found


def _scores(
    truth: Sequence[str], labels: Sequence[str], positive: str | None, logits: np.ndarray
) -> dict[str, float]:
    predicted = [labels[index] for index in logits.argmax(axis=1)]
    scores = classification_scores(truth, predicted, labels, positive) or {}
    return {name: scores[name] for name in _METRICS}


def scored(plan: Plan, rows: dict[str, Scoring]) -> Plan:
    """The plan, with its stages scored on those rows. It is told nothing of their scores."""
    try:
        stages = next(plan)
        while True:
            try:
                results = yield [
                    dataclasses.replace(x, scored_on=rows) if x.predicts else x for x in stages
                ]
            except DivergedError as error:
                stages = plan.throw(error)
            else:
                stages = plan.send(
                    [dataclasses.replace(x, summary=own_curves(x.summary, {})) for x in results]
                )
    except StopIteration as end:
        return end.value


def own_curves(summary: dict[str, Any], rows: dict[str, Scoring]) -> dict[str, Any]:
    """A stage's summary with one run's curves, by side, in place of those of all who share it."""
    every = summary.get("scores", {})
    own = {one.side: every[checksum] for checksum, one in rows.items() if checksum in every}
    return {name: x for name, x in summary.items() if name != "scores"} | (
        {"scores": own} if own else {}
    )


def kept_curve(stages: Sequence[dict[str, Any]], trained: Trained) -> dict[str, Any] | None:
    """Of the stage that trained the run's model, from whose steps a checkpoint may be chosen."""
    if trained.fitted:
        return None
    own = [x for x in stages if x["steps"] and trained.stage in ("", x["fingerprint"])]
    return {"stage": own[-1]["name"], **own[-1]["scores"]} if own and "scores" in own[-1] else None
