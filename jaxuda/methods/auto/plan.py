"""`auto` from start to finish. docs/auto.md gives the reasons."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxuda.errors import DivergedError
from jaxuda.evaluation.calibration import matching_temperature, probabilities
from jaxuda.methods.auto import checks, consensus, student, teachers
from jaxuda.methods.auto.consensus import Opinion
from jaxuda.methods.auto.student import STUDENT
from jaxuda.methods.auto.teachers import TUNED, Panel
from jaxuda.methods.self_training.class_mix import Mix, Scores, offsets_for
from jaxuda.methods.self_training.plan import check_and_anchor, first_teacher
from jaxuda.methods.self_training.sample import Scored
from jaxuda.methods.task import Task
from jaxuda.system import hosts
from jaxuda.training.stage import Plan, Steps, Trained

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    name: str
    source_score: float | None  # Balanced accuracy on held-out rows.
    rejected: str  # Why, if it was.


def auto(task: Task) -> Plan:
    mix = _known_mix(task)
    panel = yield from teachers.consult(task)
    verdicts = [Verdict(*one) for one in hosts.on_first(_judge_teachers, panel)]
    dropped = {verdict.name for verdict in verdicts if verdict.rejected}
    opinions = [opinion for opinion in panel.opinions if opinion.name not in dropped]
    panel = panel._replace(opinions=opinions, tuned=None if TUNED in dropped else panel.tuned)

    trained, verdict = None, Verdict(STUDENT, None, "it has no teacher")
    if opinions:
        trained, verdict = yield from _student(task, panel, mix)
    if not trained:
        trained = yield from _fallback(task, panel, mix)
    about = _account(verdicts, verdict, opinions, panel.sample.source_labels)
    return dataclasses.replace(trained, details={"auto": about})


def costliest_auto(task: Task) -> Plan:
    """Its stages for a dry run, in which made-up teachers would be dropped."""
    _known_mix(task)
    sample = teachers.sample_for(task)
    stages, _ = teachers.frozen_stages(task, sample)
    if stages:
        yield stages
    tuned = yield from first_teacher(task, sample, after_feuda=False)
    [result] = yield [student.student_stage(task, sample, tuned.result, tuned.target)]
    return student.as_plain_classifier(task).trained(result)


def _known_mix(task: Task) -> Mix | None:
    config, anchor = task.config.self_training, check_and_anchor(task)
    return anchor if config.anchor or not config.loosen else None


def _judge_teachers(panel: Panel) -> list[Verdict]:
    truth, verdicts = panel.sample.source_labels, []
    for opinion in panel.opinions:
        is_at_chance = checks.is_at_chance(opinion.source, truth)
        fault = "it does little better than chance on the source" if is_at_chance else ""
        score = checks.balanced_accuracy(opinion.source, truth)
        verdicts.append(Verdict(opinion.name, score, fault))
    return verdicts + [Verdict(name, None, "it diverged") for name in panel.diverged]


def _student(task: Task, panel: Panel, mix: Mix | None) -> Steps[tuple[Trained | None, Verdict]]:
    """The student, unless it is rejected."""
    sample = panel.sample
    taught = consensus.consensus(panel.opinions, sample.source_labels)
    taught = task.same_on_all_hosts(taught + _offsets(taught, mix))
    try:
        [result] = yield [student.student_stage(task, sample, panel.tuned, taught)]
        scored = Scored.of(STUDENT, result, result, sample)
    except DivergedError:
        return None, Verdict(STUDENT, None, "it diverged")

    tuned = panel.opinions[-1].target if panel.tuned else None
    fault = hosts.on_first(checks.fault_of_student, scored.target, taught, tuned)
    verdict = Verdict(STUDENT, checks.balanced_accuracy(scored.source, sample.source_labels), fault)
    if fault:
        return None, verdict
    trained = _held_to(mix, task, scored)
    # Its labels were sharpened, which would make it surer than its teachers.
    scores = scored.target + np.array(trained.offsets or 0.0)
    temperature = matching_temperature(scores, probabilities(taught))
    return dataclasses.replace(trained, temperature=temperature), verdict


def _fallback(task: Task, panel: Panel, mix: Mix | None) -> Plan:
    [result] = yield [student.fallback_stage(task, panel.sample, panel.tuned)]
    return _held_to(mix, task, Scored.of(TUNED, result, result, panel.sample))


def _held_to(mix: Mix | None, task: Task, model: Scored) -> Trained:
    trained = student.as_plain_classifier(task).trained(model.result)
    if mix is None:
        return trained
    offsets = task.same_on_all_hosts(_offsets(model.target, mix))
    return dataclasses.replace(trained, offsets=tuple(offsets.tolist()))


def _offsets(scores: Scores, mix: Mix | None) -> np.ndarray:
    return np.zeros(scores.shape[1]) if mix is None else offsets_for(scores, mix)


def _account(
    verdicts: Sequence[Verdict], of_student: Verdict, opinions: Sequence[Opinion], truth: np.ndarray
) -> dict[str, Any]:
    """For metrics.json and the report. It is logged too."""
    for verdict in verdicts:
        if verdict.rejected:
            logger.warning("auto dropped the teacher %s: %s.", verdict.name, verdict.rejected)
    if of_student.rejected:
        reason = f"auto rejected the student: {of_student.rejected}. "
        reason += "It kept a model that learnt from the source alone."
        logger.warning("%s", reason)
    else:
        names = ", ".join(opinion.name for opinion in opinions)
        reason = f"auto kept the student, which learnt the target's labels from {names}."
        logger.info("%s", reason)

    agreement = consensus.agreement(opinions, truth)
    about = {
        "chosen": TUNED if of_student.rejected else STUDENT,
        "reason": reason,
        "teachers": [verdict._asdict() for verdict in verdicts],
        "agreement": agreement,
        "candidates": [of_student._asdict()],
    }
    if agreement is not None and agreement < checks.LOW_AGREEMENT:
        about["warning"] = (
            f"The teachers disagree on much of the target (Cohen's kappa {agreement:.2f}), so the "
            "model is probably often wrong there. Audit it before you use it."
        )
    return about
