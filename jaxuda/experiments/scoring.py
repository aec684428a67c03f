"""Scores a trained classifier on both sides of its problem."""

from typing import Any, NamedTuple

import pandas as pd

from jaxuda.classifier import Classifier, classify
from jaxuda.data.domains import Domain
from jaxuda.evaluation.metrics import classification_scores
from jaxuda.evaluation.predictions import predictions_table


class Scored(NamedTuple):
    table: pd.DataFrame
    scores: dict[str, Any] | None  # None if no row has a label.


def score(classifier: Classifier, domain: Domain, positive: str | None, progress: bool) -> Scored:
    probabilities = classify(classifier, domain.texts, progress).probabilities()
    table = predictions_table(probabilities, classifier.labels)
    scores = classification_scores(domain.labels, list(table["label"]), classifier.labels, positive)
    return Scored(table, scores and {"name": domain.name} | scores)
