"""Finds a teacher or a student that has gone wrong, with no target label."""

import numpy as np
from scipy import special

from jaxuda.data.batches.examples import mix_of
from jaxuda.evaluation.drift import drift
from jaxuda.evaluation.metrics import is_skill_near_chance
from jaxuda.methods.auto.consensus import kappa
from jaxuda.methods.linear_probe import Labels
from jaxuda.methods.self_training.class_mix import Scores

LOW_AGREEMENT = 0.45  # Of the teachers, in Cohen's kappa. docs/auto.md has what it predicts.

_COLLAPSED = 0.25  # Of the entropy of the teachers' class mix.
_STRAYED = 0.1  # Of kappa with the teachers, below the fine-tuned model's.


def balanced_accuracy(scores: Scores, truth: Labels) -> float:
    right = scores.argmax(axis=1) == truth
    return float(np.mean([right[truth == label].mean() for label in np.unique(truth)]))


def is_at_chance(scores: Scores, truth: Labels) -> bool:
    return is_skill_near_chance(balanced_accuracy(scores, truth), len(np.unique(truth)), len(truth))


def fault_of_student(student: Scores, teachers: Scores, tuned: Scores | None) -> str:
    """From the scores of the target's texts. It is empty for a sound student."""
    classes = teachers.shape[1]
    own, taught = (mix_of(scores.argmax(axis=1), classes) for scores in (student, teachers))
    if special.entr(own).sum() < _COLLAPSED * special.entr(taught).sum():
        return "it collapsed, and gives nearly every target text one label"
    if drift({str(label): share for label, share in enumerate(taught)}, student.argmax(axis=1)):
        return "it drifted to quite another mix of classes than its teachers gave"
    least = 0.0 if tuned is None else kappa(tuned, teachers) - _STRAYED
    if kappa(student, teachers) < least:
        return "it agrees with its teachers less than before it learnt from them"
    return ""
