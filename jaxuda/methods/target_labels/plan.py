"""Trains on the labelled target rows, corrects the model by them, and estimates its score."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuda.data.batches.examples import label_indices
from jaxuda.data.domains import Text
from jaxuda.data.problem import LabelledRow
from jaxuda.methods.target_labels.cross_fitting import FEWEST_RANDOM, Evidence
from jaxuda.methods.target_labels.learners import fine_tuner, prober
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan

_OTHER_ROWS = 1000  # Their mix is known far better than a labelled sample's.


def with_target_labels(task: Task, plan: Plan, rows: Sequence[LabelledRow]) -> Plan:
    """`plan` sees no label, so its stages are those of a run that has none."""
    labelled, truth = (
        [row.text for row in rows],
        label_indices([x.label for x in rows], task.labels),
    )
    others, unscored = _other_texts(task, rows)
    texts = {"labelled": labelled} | ({"others": others} if others else {})
    if task.config.method == "linear_probe":
        learner = yield from prober(task, texts, truth)
    else:
        learner = yield from fine_tuner(task, plan, texts, truth)
    is_random = np.array([row.is_random for row in rows])
    evidence = Evidence(labelled, truth, is_random, learner.before, unscored)

    folds, every = evidence.folds(task.config.target_labels.folds), np.ones(len(rows), bool)
    trained, (after, *each) = yield from learner.fit([every, *(~fold for fold in folds)])
    after = after.shifted(offsets := task.same_on_all_hosts(evidence.offsets(every, after)))
    trained = dataclasses.replace(trained, offsets=tuple(offsets.tolist()))

    about: dict[str, Any] = {"rows": len(rows), "random": int(is_random.sum()), "folds": len(folds)}
    details = trained.details | {"target_labels": about}
    if not folds:
        about["no_estimate"] = _why_no_estimate(evidence)
    if not evidence.can_estimate:
        return dataclasses.replace(trained, details=details)
    out_of_fold = evidence.out_of_fold(folds, each) if folds else None
    temperature = evidence.temperature(after, out_of_fold)
    if out_of_fold is not None:
        known = temperature, task.labels, task.positive
        about["estimate"] = evidence.estimate(out_of_fold, after, *known)
    details["calibration"] = {"rows": about["random"], "on": "target_labels"}
    return dataclasses.replace(trained, details=details, temperature=temperature)


def _other_texts(task: Task, rows: Sequence[LabelledRow]) -> tuple[list[Text], int]:
    """A sample of the target's texts that have no label, and how many more there are."""
    given = {row.text for row in rows}
    others = [text for text in task.target_texts if text not in given]
    chosen = np.sort(np.random.default_rng(0).permutation(len(others))[:_OTHER_ROWS])
    return [others[row] for row in chosen], max(0, len(task.target_texts) - len(rows) - len(chosen))


def _why_no_estimate(evidence: Evidence) -> str:
    if evidence.can_estimate:
        return "target_labels.folds turns the estimate off"
    if evidence.is_random.any():
        return f"under {FEWEST_RANDOM} of its labelled texts are a random sample"
    return (
        "its labelled rows are not known to be a random sample, and only such rows can tell "
        "(if they are one, set target_labels.random=true)"
    )
