"""Trains a linear probe, a fine-tuned model and adapted ones, and chooses with no target label."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxuda.config.schema import SelfTrainingConfig
from jaxuda.data.batches.examples import mix_of
from jaxuda.errors import DivergedError
from jaxuda.methods import propagation
from jaxuda.methods.linear_probe import Encoded, encode_source
from jaxuda.methods.self_training import plan as self_training
from jaxuda.methods.self_training.class_mix import Mix, offsets_for
from jaxuda.methods.self_training.plan import Mixes
from jaxuda.methods.self_training.sample import Sample, Scored, draw_sample
from jaxuda.methods.task import Task
from jaxuda.models.classifiers import HeadModel
from jaxuda.system import hosts
from jaxuda.training.stage import Plan, Steps, Trained

logger = logging.getLogger(__name__)

PROBE_ROWS = 2000  # Of the source. More would cost as much as the fine-tuning.
_COLLAPSED = 0.25  # Of the expected mix's entropy.
_SOURCE_LOSS = 0.01  # Of balanced accuracy, beyond two standard errors.
_STRAYED = 0.1  # Of agreement, below source-only's.


class Verdict(NamedTuple):
    name: str
    source_score: float | None  # Balanced accuracy, once calibrated.
    agreement: float | None  # Cohen's kappa with the pooled prediction.
    rejected: str  # Why, if it was.


class Adapted(NamedTuple):
    models: list[Scored]  # The first is the teacher of the others.
    mixes: Mixes | None  # None if the teacher diverged.
    diverged: list[Verdict]


def auto(task: Task) -> Plan:
    anchor, sample = self_training.check_and_anchor(task), sample_for(task)
    probe = None
    if has_probe(task):
        encoded = yield from encode_source(task, PROBE_ROWS)
        probe = yield from _scored_probe(encoded, sample)
    try:
        baseline = yield from self_training.first_teacher(task, sample, after_feuda=False)
    except DivergedError:
        if not probe:
            raise
        verdicts = [_passed(probe), Verdict("source_only", None, None, "it diverged")]
        return _chosen(encoded.trained(probe.result), verdicts, 0)

    if probe and propagates(task):
        mixes = propagation.mixes_for(task, anchor)
        found = Adapted([baseline, propagation.propagated(task, baseline, probe, mixes)], mixes, [])
    else:
        found = yield from _self_trained(task, baseline, anchor)

    candidates, mix = [baseline, *found.models[1:]], found.mixes.used if found.mixes else anchor
    verdicts = [Verdict(*one) for one in hosts.on_first(judge, candidates, mix)] + found.diverged
    if probe:
        verdicts = [Verdict(*one) for one in hosts.on_first(_beside, probe, candidates, verdicts)]
        candidates = [probe, *candidates]
    best = max(index for index, verdict in enumerate(verdicts) if not verdict.rejected)
    chosen = candidates[best]
    if chosen is probe:
        return _chosen(encoded.trained(chosen.result), verdicts, best)
    if chosen is baseline or not found.mixes:
        return _chosen(task.trained(chosen.result), verdicts, best)
    teacher = found.models[0]
    if probe and teacher is baseline and verdicts[1].rejected:
        teacher = probe  # A broken model's confidence is no guide.
    trained = self_training.adjusted(task, chosen, teacher, found.mixes)
    if chosen.name == propagation.NAME:
        trained = dataclasses.replace(trained, fitted=chosen.result.fingerprint)
    return _chosen(trained, verdicts, best)


def sample_for(task: Task) -> Sample:
    return draw_sample(task, propagation.MOST_ROWS if propagates(task) else None)


def has_probe(task: Task) -> bool:
    return isinstance(task.model, HeadModel)


def propagates(task: Task) -> bool:
    """Unless a key of the rounds was changed, which asks for them."""
    rounds = dataclasses.replace(task.config.self_training, anchor={}, loosen=True)
    return has_probe(task) and rounds == SelfTrainingConfig()


def _self_trained(task: Task, baseline: Scored, anchor: Mix) -> Steps[Adapted]:
    config, sample, models = task.config.self_training, baseline.sample, [baseline]
    mixes = None if config.after_feuda else self_training.find_mix(task, anchor, baseline)
    try:
        if not mixes:
            models = [(yield from self_training.first_teacher(task, sample, after_feuda=True))]
            mixes = self_training.find_mix(task, anchor, models[0])
        for _ in range(config.rounds):
            models.append((yield from self_training.next_student(task, sample, models, mixes)))
    except DivergedError:
        name = f"self_training_round{len(models)}"
        return Adapted(models, mixes, [Verdict(name, None, None, "it diverged")])
    return Adapted(models, mixes, [])


def _scored_probe(encoded: Encoded, sample: Sample) -> Steps[Scored]:
    model = encoded.with_head(encoded.fit())
    scored = yield from self_training.scored_on(encoded.task, sample, "linear_probe", model)
    # It weighs the classes equally, however the batches of other models are drawn.
    return dataclasses.replace(scored, sample=sample._replace(usual_biases=0 * sample.usual_biases))


def _beside(probe: Scored, tuned: Sequence[Scored], verdicts: Sequence[Verdict]) -> list[Verdict]:
    """With the probe first. Fine-tuning that falls behind it has gone wrong."""
    found = [_passed(probe), *verdicts]
    for index, one in enumerate(tuned, start=1):
        if not found[index].rejected and _is_clearly_worse(one, probe):
            why = "it is clearly worse than the linear probe on source rows"
            found[index] = found[index]._replace(rejected=why)
    return found


def _passed(model: Scored) -> Verdict:
    return Verdict(model.name, float(_source_hits(model).sum()), None, "")


def judge(candidates: Sequence[Scored], mix: Mix) -> list[Verdict]:
    """The first was trained on the source alone, and is not rejected here.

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
        rejected = ""
        if one is not baseline and _has_collapsed(one, mix):
            rejected = "it collapsed, and gives nearly every target text one label"
        elif _is_clearly_worse(one, baseline):
            rejected = "it is clearly worse than source-only on source rows"
        elif agreement < agreements[0] - _STRAYED:
            rejected = "it strays far from what the other models say of the target"
        verdicts.append(Verdict(one.name, float(_source_hits(one).sum()), agreement, rejected))
    return verdicts


def _is_clearly_worse(model: Scored, other: Scored) -> bool:
    gaps = _source_hits(model) - _source_hits(other)
    return bool(gaps.sum() + 2 * np.linalg.norm(gaps) < -_SOURCE_LOSS)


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


def _chosen(trained: Trained, verdicts: Sequence[Verdict], best: int) -> Trained:
    name = verdicts[best].name
    reason = f"auto chose {name}: the model was fine-tuned on the source alone."
    if name == "linear_probe":
        reason = f"auto chose {name}: logistic regression on the pretrained model's vectors."
    elif name == propagation.NAME:
        reason = (
            f"auto chose {name}: the fine-tuned model was adapted, so that similar texts of the "
            "target get the same label."
        )
    elif name.startswith("self_training"):
        reason = (
            f"auto chose {name}: the model was also trained on its own most confident labels for "
            "the target, and passed the checks for collapse."
        )
    reason += "".join(f" It rejected {v.name}: {v.rejected}." for v in verdicts if v.rejected)
    logger.info("%s", reason)
    choice = {"chosen": name, "reason": reason, "candidates": [v._asdict() for v in verdicts]}
    return dataclasses.replace(trained, details=trained.details | {"auto": choice})
