"""Scores a trained classifier on one side of its problem."""

from typing import Any, NamedTuple

import numpy as np

from jaxuda.classifier import Classifier, classify
from jaxuda.data.domains import Domain
from jaxuda.evaluation.metrics import classification_scores
from jaxuda.reports.embedding_map import Points

_MAPPED_ROWS = 1000
_MOST_VECTORS = 20_000  # For more rows, a second pass over the sample costs less than keeping all.


class Scored(NamedTuple):
    logits: np.ndarray
    scores: dict[str, Any] | None  # None if no row has a label.
    points: Points  # A sample, for the map.


def score(classifier: Classifier, domain: Domain, positive: str | None, progress: bool) -> Scored:
    is_small = len(domain) <= _MOST_VECTORS
    vectors, logits = classify(classifier, domain.texts, progress, vectors=is_small)
    predicted = [classifier.labels[index] for index in logits.argmax(axis=1)]
    scores = classification_scores(domain.labels, predicted, classifier.labels, positive)

    rows = np.random.default_rng(0).permutation(len(domain))[:_MAPPED_ROWS]
    sample = domain.take(rows)
    vectors = (
        vectors[rows] if is_small else classify(classifier, sample.texts, False, True).features
    )
    guessed = not all(sample.labels)
    labels = [predicted[row] for row in rows] if guessed else sample.labels
    points = Points(domain.name, vectors, labels, guessed)
    return Scored(logits, scores and {"name": domain.name} | scores, points)
