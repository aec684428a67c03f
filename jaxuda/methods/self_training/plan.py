"""Self-training from start to finish. docs/auto.md gives the reasons."""

import dataclasses
import logging
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxuda.data.batches.examples import mix_of
from jaxuda.data.batches.sampling import class_balanced
from jaxuda.methods.feuda import both_phases
from jaxuda.methods.self_training import class_mix
from jaxuda.methods.self_training.class_mix import Mix, Scores
from jaxuda.methods.self_training.sample import Sample, Scored, draw_sample
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan, Steps, Trained

logger = logging.getLogger(__name__)

_NOTABLE = 0.02  # Of the texts, moved from one class to another.
_SLACK = 2.0  # Exact counts would turn the chance in a small class's size into errors.
_FULL_CLASS = 20  # Rows. The few that the mix forces on a rare class may all be wrong.


class Mixes(NamedTuple):
    anchor: Mix
    used: Mix

    @property
    def loosened(self) -> bool:
        return bool(np.abs(self.used - self.anchor).sum() / 2 > _NOTABLE)


def self_training(task: Task) -> Plan:
    anchor, sample = check_and_anchor(task), draw_sample(task)
    models = [(yield from first_teacher(task, sample, task.config.self_training.after_feuda))]
    found = loosen(task, anchor, models[0])
    for _ in range(task.config.self_training.rounds):
        models.append((yield from next_student(task, sample, models, found.used)))
    return dataclasses.replace(anchored(task, models[-1], found.used), details=details(task, found))


def check_and_anchor(task: Task) -> Mix:
    config, labels = task.config.self_training, task.labels
    source = mix_of(task.label_indices(task.source), len(labels))
    return class_mix.anchor_mix(source, labels, config.anchor)


def first_teacher(task: Task, sample: Sample, after_feuda: bool) -> Steps[Scored]:
    """The very stages of `source_only` or of `feuda`, so that a sweep trains them once."""
    if after_feuda:
        name, result = "feuda_classification", (yield from both_phases(task))
    else:
        name, [result] = "source_only", (yield [task.supervised("source_only")])
    [scores] = yield [task.scoring(f"{name}_scores", result, sample.texts)]
    return Scored.of(name, result, scores, sample)


def loosen(task: Task, anchor: Mix, teacher: Scored) -> Mixes:
    """Asks only the first teacher: a student would repeat the mix that it was taught."""
    if not task.config.self_training.loosen:
        return Mixes(anchor, anchor)
    found = Mixes(
        anchor,
        task.same_on_all_hosts(class_mix.loosened(teacher.target, teacher.calibration, anchor)),
    )
    if found.loosened:
        moved = np.argmax(found.used - anchor)
        logger.info(
            "The target's texts do not fit the expected class mix: %r is taken to be %.0f%% of "
            "them, not %.0f%%. To hold the mix, set self_training.loosen=false.",
            task.labels[moved],
            100 * found.used[moved],
            100 * anchor[moved],
        )
    return found


def pseudo_labels(scores: Scores, mix: Mix, share: float) -> Int[np.ndarray, "rows"]:
    """Labels the rows in that mix, and keeps the surest `share` of each class. The rest get -1."""
    adjusted = scores + class_mix.offsets_for(scores, mix)
    second, first = np.sort(adjusted, axis=1)[:, -2:].T
    labels = adjusted.argmax(axis=1)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        surest_first = rows[np.argsort((second - first)[rows], kind="stable")]
        labels[surest_first[math.ceil(share * len(rows)) :]] = -1
    return labels


def next_student(task: Task, sample: Sample, models: list[Scored], mix: Mix) -> Steps[Scored]:
    """Goes on from the last of `models`. Their ensemble labels half of what it draws."""
    teacher = np.mean([model.target for model in models], axis=0)
    labels = task.same_on_all_hosts(pseudo_labels(teacher, mix, task.config.self_training.share))
    source, rows = task.source, np.flatnonzero(labels >= 0)
    texts = [*source.texts, *(sample.texts["target"][row] for row in rows)]
    balanced = task.config.train.balance_classes
    classes = task.label_indices(source) if balanced else np.zeros(len(source), int)
    weights = np.r_[class_balanced(classes), class_balanced(labels[rows], _FULL_CLASS)] / 2
    stream = task.stream(texts, np.r_[task.label_indices(source), labels[rows]], weights=weights)

    usual, name = task.schedule(), f"self_training_round{len(models)}"
    fields: dict[str, Any] = {
        "schedule": dataclasses.replace(usual, learning_rate=usual.learning_rate / 2),
        "seed": (task.config.seed + len(models)) % 2**32,  # Or each round would draw alike.
        "start": models[-1].result,
        "outputs": sample.texts,
    }
    [result] = yield [task.supervised(name, stream, **fields)]
    return Scored.of(name, result, result, sample)


def anchored(task: Task, model: Scored, mix: Mix) -> Trained:
    """The model, with the offsets that make it predict the target in that mix."""
    slack = _SLACK if task.config.self_training.loosen else 0.0
    offsets = task.same_on_all_hosts(class_mix.offsets_for(model.target, mix, slack))
    return dataclasses.replace(task.trained(model.result), offsets=tuple(offsets.tolist()))


def details(task: Task, found: Mixes) -> dict[str, Any]:
    anchor, used = (dict(zip(task.labels, mix.tolist(), strict=True)) for mix in found)
    return {"self_training": {"anchor": anchor, "mix": used, "loosened": found.loosened}}
