"""What labelled target rows correct in a model, and what they say of it. Only array work."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuda.data.batches.examples import mix_of
from jaxuda.evaluation import intervals
from jaxuda.evaluation.calibration import fit_temperature, matching_temperature, probabilities
from jaxuda.evaluation.measurement import measure
from jaxuda.methods.self_training.class_mix import Scores, offsets_for
from jaxuda.methods.self_training.plan import pseudo_labels

Mask = Bool[np.ndarray, "labelled"]

FEWEST_RANDOM = 20  # Rows, to correct a mix or to estimate a score.
FULL_CLASS = 10  # Rows. A class with fewer is drawn less, or they would only be memorised.

_SUREST = 0.6  # Of each class's rows, as in self-training.
_OWN_ERROR = 0.4  # The standard error of a share that a model predicts, relative to that share.


class Answers(NamedTuple):
    """A model's scores."""

    labelled: Scores
    others: Scores  # For some target texts that have no label.

    def shifted(self, offsets: np.ndarray) -> "Answers":
        return Answers(self.labelled + offsets, self.others + offsets)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The labels, and the answers of a model that has seen none of them."""

    texts: Sequence[str]  # Keys, which are equal for copies.
    truth: Int[np.ndarray, "labelled"]
    is_random: Mask
    before: Answers
    unscored: int  # The target's rows with no label beyond those of `before`.
    in_target: Mapping[str, int]  # How often each of `texts` is.

    @cached_property
    def _copies(self) -> Int[np.ndarray, "labelled"]:
        """The target's rows that each stands for. The first row with a text has them all."""
        left = dict(self.in_target)
        return np.array([left.pop(text, 0) for text in self.texts])

    @cached_property
    def _random_texts(self) -> list[str]:
        return [*dict.fromkeys(itertools.compress(self.texts, self.is_random))]

    @property
    def can_estimate(self) -> bool:
        return len(self._random_texts) >= FEWEST_RANDOM

    def folds(self, count: int) -> list[Mask]:
        """They part the random rows. Copies of a text stay together, or one would teach another."""
        if count < 2 or not self.can_estimate:
            return []
        distinct = self._random_texts
        turns = dict(
            zip(distinct, np.random.default_rng(0).permutation(len(distinct)), strict=True)
        )
        fold_of = np.array([turns[x] % count if x in turns else -1 for x in self.texts])
        return [fold_of == fold for fold in range(min(count, len(distinct)))]

    def _like_the_rest(self, rows: Mask) -> Mask:
        """The random rows whose text was drawn once. They stand for the texts that were not drawn.

        That is Good and Turing's argument. A retweet that was drawn often says nothing of the rest.
        """
        used = rows & self.is_random
        drawn = Counter(itertools.compress(self.texts, used))
        once = used & np.array([drawn[text] == 1 for text in self.texts])
        return once if once.any() else used

    def shares(self, rows: Mask, whole: bool = False) -> list[intervals.Estimate]:
        """Among the texts with no label or, if `whole`, in the target. It needs no folds."""
        used = self._like_the_rest(rows)
        labelled, others = (x.argmax(axis=1) for x in self.before)
        known = self.truth.repeat((self._copies - used).clip(0) * whole)
        classes = self.before.labelled.shape[1]
        sample = self.truth[used], labelled[used]
        return intervals.shares(*sample, others, classes, self.unscored, known)

    def filler(self) -> Int[np.ndarray, "others"]:
        """Pseudo-labels that give each class as many rows, and -1 for the rows that are not used.

        From rows of one class, a model learns that all of the target has it. A random sample
        with several classes needs none, as it corrects the mix afterwards.
        """
        others = self.before.others
        found = np.full(len(others), -1)
        if not len(others) or (self.can_estimate and len(np.unique(self.truth)) > 1):
            return found
        sure = pseudo_labels(others, _SUREST)
        counts = np.bincount(self.truth, minlength=others.shape[1])
        for label, lacking in enumerate(max(counts.max(), FULL_CLASS) - counts):
            own = np.random.default_rng(0).permutation(np.flatnonzero(sure == label))
            found[own[:lacking]] = label
        return found

    def offsets(self, rows: Mask, after: Answers) -> Float[np.ndarray, "classes"]:
        """What moves a model that trained on those rows towards the mix that they show."""
        classes = after.labelled.shape[1]
        if not self.can_estimate or len(after.others) < FEWEST_RANDOM:
            return np.zeros(classes)
        measured, low, high = np.transpose(self.shares(rows))
        own = mix_of(after.others.argmax(axis=1), classes)
        # Each by its precision, so that a class of which the sample says little is left alone.
        its, ours = (_OWN_ERROR * np.maximum(own, measured)) ** 2, ((high - low) / 4) ** 2
        mix = own + (measured - own) * its / np.maximum(its + ours, 1e-12)
        return offsets_for(after.others, mix / mix.sum(), slack=1.0)

    def out_of_fold(self, folds: Sequence[Mask], each: Sequence[Answers]) -> Scores:
        """Each random row's scores, by the model that did not train on it, with its own offsets."""
        scores = np.zeros_like(self.before.labelled)
        for fold, answers in zip(folds, each, strict=True):
            scores[fold] = answers.labelled[fold] + self.offsets(~fold, answers)
        return scores[self.is_random]

    def temperature(self, after: Answers, out_of_fold: Scores | None) -> float:
        """Without folds, the model is made as sure as the earlier one has a right to be."""
        truth = self.truth[self.is_random]
        if out_of_fold is not None:
            return fit_temperature(out_of_fold, truth)
        earlier = fit_temperature(self.before.labelled[self.is_random], truth)
        theirs = probabilities(np.r_[self.before.labelled, self.before.others], earlier)
        return matching_temperature(np.r_[after.labelled, after.others], theirs)

    def estimate(
        self,
        out_of_fold: Scores,
        after: Answers,
        temperature: float,
        labels: Sequence[str],
        positive: int | None,
    ) -> dict[str, Any]:
        """What an audit would find of the model that trained on all rows, on the other texts."""
        every = np.ones(len(self.truth), bool)
        scored = self._like_the_rest(every)
        sampled = probabilities(out_of_fold[scored[self.is_random]], temperature)
        target = probabilities(np.r_[after.labelled, after.others], temperature)
        others = len(after.others)
        weights = np.r_[self._copies, np.full(others, 1 + self.unscored / max(others, 1))]
        shares = self.shares(every, whole=True)
        return measure(self.truth[scored], sampled, target, shares, labels, positive, weights)
