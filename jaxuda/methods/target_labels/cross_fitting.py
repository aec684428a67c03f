"""What labelled target rows correct in a model, and what they say of it. Only array work."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxuda.data.batches.examples import mix_of
from jaxuda.data.domains import Text
from jaxuda.evaluation import intervals
from jaxuda.evaluation.calibration import fit_temperature, matching_temperature, probabilities
from jaxuda.evaluation.measurement import measure
from jaxuda.methods.self_training.class_mix import Scores, offsets_for

Mask = Bool[np.ndarray, "labelled"]

FEWEST_RANDOM = 20  # Rows, to correct a mix or to estimate a score.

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

    texts: Sequence[Text]
    truth: Int[np.ndarray, "labelled"]
    is_random: Mask
    before: Answers
    unscored: int  # The target's rows beyond those of `before`.

    @cached_property
    def _random_texts(self) -> list[Text]:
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

    def shares(self, rows: Mask) -> list[intervals.Estimate]:
        """From the random ones among those rows. No fit has seen them, so it needs no folds."""
        used, (labelled, others) = rows & self.is_random, (x.argmax(axis=1) for x in self.before)
        classes, others = self.before.labelled.shape[1], np.r_[others, labelled[~used]]
        return intervals.shares(self.truth[used], labelled[used], others, classes, self.unscored)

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
        """What an audit would find of the model that trained on all rows."""
        sampled = probabilities(out_of_fold, temperature)
        target = np.r_[sampled, probabilities(after.others, temperature)]
        shares = self.shares(self.is_random)
        return measure(self.truth[self.is_random], sampled, target, shares, labels, positive)
