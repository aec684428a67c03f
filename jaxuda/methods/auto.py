"""Trains source-only and adapted candidates, and chooses one without the target's labels."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxuda.data.batches.examples import mix_of
from jaxuda.errors import DivergedError
from jaxuda.methods.self_training import plan as self_training
from jaxuda.methods.self_training.class_mix import Mix, offsets_for
from jaxuda.methods.self_training.sample import Scored, draw_sample
from jaxuda.methods.task import Task
from jaxuda.system import hosts
from jaxuda.training.stage import Plan

logger = logging.getLogger(__name__)

_COLLAPSED = 0.25  # Of the expected mix's entropy.
_SOURCE_LOSS = 0.01  # Of balanced accuracy, beyond two standard errors.
_STRAYED = 0.1  # Of agreement, below source-only's.


class Verdict(NamedTuple):
    name: str
    source_score: float | None  # Balanced accuracy, once calibrated.
    agreement: float | None  # Cohen's kappa with the pooled prediction.
    rejected: str  # Why, if it was.


def auto(task: Task) -> Plan:
    config = task.config.self_training
    anchor, sample = self_training.check_and_anchor(task), draw_sample(task)
    baseline = yield from self_training.first_teacher(task, sample, after_feuda=False)
    models, found, diverged = [baseline], None, []
    try:
        if config.after_feuda:
            models = [(yield from self_training.first_teacher(task, sample, after_feuda=True))]
        found = self_training.loosen(task, anchor, models[0])
        for _ in range(config.rounds):
            models.append((yield from self_training.next_student(task, sample, models, found.used)))
    except DivergedError:
        diverged = [Verdict(f"self_training_round{len(models)}", None, None, "it diverged")]

    candidates, mix = [baseline, *models[1:]], found.used if found else anchor
    verdicts = [Verdict(*one) for one in hosts.on_first(judge, candidates, mix)] + diverged
    best = max(index for index, verdict in enumerate(verdicts) if not verdict.rejected)
    choice = _explain(verdicts, best)
    logger.info("%s", choice["reason"])
    trained = (
        self_training.anchored(task, candidates[best], mix)
        if best
        else task.trained(baseline.result)
    )
    details = self_training.details(task, found) if found and best else {}
    return dataclasses.replace(trained, details=details | {"auto": choice})


def judge(candidates: Sequence[Scored], mix: Mix) -> list[Verdict]:
    """The first is source-only, which is never rejected.

    The checks only reject. Models that learnt from one another agree most with the middle one,
    and a source score favours the one that adapted least, so neither can rank them.
    """
    baseline = candidates[0]
    # All in one mix, or the very correction of a threshold would count as straying.
    scores = [one.target + offsets_for(one.target, mix) for one in candidates]
    probabilities = [
        special.softmax(own / one.calibration.temperature, axis=1)
        for own, one in zip(scores, candidates, strict=True)
    ]
    pooled = np.mean(probabilities, axis=0).argmax(axis=1)
    agreements = [_kappa(own.argmax(axis=1), pooled, len(mix)) for own in scores]

    verdicts = []
    for one, agreement in zip(candidates, agreements, strict=True):
        gaps, rejected = _source_hits(one) - _source_hits(baseline), ""
        if one is not baseline and _has_collapsed(one, mix):
            rejected = "it collapsed, and gives nearly every target text one label"
        elif gaps.sum() + 2 * np.linalg.norm(gaps) < -_SOURCE_LOSS:
            rejected = "it is clearly worse than source-only on source rows"
        elif agreement < agreements[0] - _STRAYED:
            rejected = "it strays from the candidates' pooled prediction"
        verdicts.append(Verdict(one.name, float(_source_hits(one).sum()), agreement, rejected))
    return verdicts


def _has_collapsed(model: Scored, mix: Mix) -> bool:
    """Judged before its offsets, which would spread any model's answers."""
    own = mix_of(model.target.argmax(axis=1), len(mix))
    return bool(special.entr(own).sum() < _COLLAPSED * special.entr(mix).sum())


def _source_hits(model: Scored) -> np.ndarray:
    """What each source row adds to the balanced accuracy."""
    truth = model.sample.source_labels
    right = model.calibration.log_likelihoods(model.source).argmax(axis=1) == truth
    return right / np.bincount(truth)[truth] / len(np.unique(truth))


def _kappa(ours: np.ndarray, theirs: np.ndarray, classes: int) -> float:
    """scikit-learn's is NaN, and warns, where both give one label."""
    chance = mix_of(ours, classes) @ mix_of(theirs, classes)
    return float((np.mean(ours == theirs) - chance) / (1 - chance)) if chance < 1 else 1.0


def _explain(verdicts: Sequence[Verdict], best: int) -> dict[str, Any]:
    chosen = verdicts[best]
    reason = "auto fell back to source_only."
    if best:
        reason = (
            f"auto chose {chosen.name}: the model was also trained on its own most confident "
            "labels for the target, and passed the checks for collapse. Its balanced accuracy on "
            f"source rows is {chosen.source_score:.1%}, and source_only's is "
            f"{verdicts[0].source_score:.1%}."
        )
    reason += "".join(f" It rejected {v.name}: {v.rejected}." for v in verdicts if v.rejected)
    return {"chosen": chosen.name, "reason": reason, "candidates": [v._asdict() for v in verdicts]}
