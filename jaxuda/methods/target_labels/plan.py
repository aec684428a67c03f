"""Trains on the labelled target rows, corrects the model by them, and estimates its score."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuda.data.batches.examples import label_indices, mix_of
from jaxuda.data.domains import Text, text_key
from jaxuda.data.problem import LabelledRow
from jaxuda.methods.target_labels.cross_fitting import FEWEST_RANDOM, Evidence
from jaxuda.methods.target_labels.learners import fine_tuner, prober
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan

_OTHER_ROWS = 1000  # Their mix is known far better than a labelled sample's.


def with_target_labels(task: Task, plan: Plan | None, rows: Sequence[LabelledRow]) -> Plan:
    """`plan` sees no label, so its stages are a plain run's. Without one, a probe is fitted."""
    labelled = [row.text for row in rows]
    truth = label_indices([row.label for row in rows], task.labels)
    others, unscored, in_target = _other_texts(task, labelled)
    texts = {"labelled": labelled} | ({"others": others} if others else {})
    if plan is None:
        learner = yield from prober(task, texts, truth)
    else:
        learner = yield from fine_tuner(task, plan, texts, truth)
    is_random = np.array([row.is_random for row in rows])
    evidence = Evidence(
        [*map(text_key, labelled)], truth, is_random, learner.before, unscored, in_target
    )

    folds, every = evidence.folds(task.config.target_labels.folds), np.ones(len(rows), bool)
    filler = task.same_on_all_hosts(evidence.filler())
    trained, (after, *each) = yield from learner.fit([every, *(~fold for fold in folds)], filler)

    about: dict[str, Any] = {"rows": len(rows), "random": int(is_random.sum()), "folds": len(folds)}
    details = trained.details | {"target_labels": about}
    if not folds:
        about["no_estimate"] = _why_no_estimate(evidence)
    if not evidence.can_estimate:
        earlier = learner.before.others.argmax(axis=1)
        mixes = [mix_of(earlier, len(task.labels))] if len(earlier) else []
        return dataclasses.replace(
            trained, details=details, offsets=learner.offsets, earlier_mixes=mixes
        )
    offsets = task.same_on_all_hosts(evidence.offsets(every, after))
    after = after.shifted(offsets)
    trained = dataclasses.replace(trained, offsets=tuple(offsets.tolist()))
    out_of_fold = evidence.out_of_fold(folds, each) if folds else None
    temperature = evidence.temperature(after, out_of_fold)
    if out_of_fold is not None:
        about["estimate"] = evidence.estimate(
            out_of_fold, after, temperature, task.labels, task.positive
        )
    details["calibration"] = {"rows": about["random"], "on": "target_labels"}
    return dataclasses.replace(trained, details=details, temperature=temperature)


def _other_texts(task: Task, labelled: Sequence[Text]) -> tuple[list[Text], int, Counter[str]]:
    """A sample of the texts with no label, how many more there are, and the count of each other."""
    given, keys = {*map(text_key, labelled)}, [*map(text_key, task.target_texts)]
    others = [text for text, key in zip(task.target_texts, keys, strict=True) if key not in given]
    chosen = np.sort(np.random.default_rng(0).permutation(len(others))[:_OTHER_ROWS])
    counts = Counter(key for key in keys if key in given)
    return [others[row] for row in chosen], len(others) - len(chosen), counts


def _why_no_estimate(evidence: Evidence) -> str:
    if evidence.can_estimate:
        return "target_labels.folds turns the estimate off"
    if evidence.is_random.any():
        return f"under {FEWEST_RANDOM} of its labelled texts are a random sample"
    return (
        "its labelled rows are not known to be a random sample, and only such rows can tell "
        "(if they are one, start from this run with target_labels.random=true)"
    )
