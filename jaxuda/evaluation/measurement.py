"""What a random sample of labelled target rows says of a model, and of the target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxuda.evaluation import intervals
from jaxuda.evaluation.intervals import Classes, Estimate

THRESHOLDS = 0.5, 0.6, 0.7, 0.8, 0.9, 0.95

Probabilities = Float[np.ndarray, "rows classes"]


def measure(
    truth: Classes,
    sampled: Probabilities,
    target: Probabilities,
    shares: Sequence[Estimate],
    labels: Sequence[str],
    positive: int | None,
    weights: Float[np.ndarray, "rows"] | None = None,
) -> dict[str, Any]:
    """From the model's answers for the sample, and for the target. docs/checking.md has more.

    `weights` say how many of the target's rows each row of `target` stands for.
    """
    predicted, classes = sampled.argmax(axis=1), len(labels)
    counts = np.bincount(target.argmax(axis=1), weights, classes)
    predicted_shares = (counts / counts.sum()).tolist()

    def accuracy(rows: np.ndarray) -> dict[str, float] | None:
        return intervals.accuracy(truth[rows], predicted[rows])._asdict() if rows.any() else None

    confusion = np.bincount(truth * classes + predicted, minlength=classes**2)
    return {
        "rows": len(truth),
        "f1_of": None if positive is None else labels[positive],
        "accuracy": intervals.accuracy(truth, predicted)._asdict(),
        "f1": intervals.f1(truth, predicted, classes, positive)._asdict(),
        "labels": {
            label: {
                "rows": int((truth == own).sum()),
                "share": shares[own]._asdict(),
                "predicted_share": predicted_shares[own],
                "precision": accuracy(predicted == own),
                "recall": accuracy(truth == own),
            }
            for own, label in enumerate(labels)
        },
        "confusion": confusion.reshape(classes, classes).tolist(),
        "thresholds": [
            {
                "threshold": threshold,
                "coverage": float(np.average(target.max(axis=1) >= threshold, weights=weights)),
                "accuracy": accuracy(sampled.max(axis=1) >= threshold),
            }
            for threshold in THRESHOLDS
            if threshold > 1 / classes  # A lower one withholds no label.
        ],
    }
