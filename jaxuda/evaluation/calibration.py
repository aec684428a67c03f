"""Temperature scaling (Guo et al. 2017). It changes no prediction, only how sure each is."""

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

LEAST_ROWS = 10

_FLOOR = -1e4  # For the logarithm of a probability of 0.


def probabilities(
    scores: Float[np.ndarray, "rows classes"], temperature: float = 1.0
) -> Float[np.ndarray, "rows classes"]:
    return special.softmax(scores.astype(np.float64) / temperature, axis=1)


def fit_temperature(
    scores: Float[np.ndarray, "rows classes"], truth: Int[np.ndarray, "rows"]
) -> float:
    """It is 1 if the rows are too few."""
    rows, classes = scores.shape
    if rows < LEAST_ROWS:
        return 1.0
    # As in Platt's scaling, a few rows that are all right do not justify certainty.
    doubt = 1 / (rows + 2)
    targets = np.where(np.eye(classes, dtype=bool)[truth], 1 - doubt, doubt / (classes - 1))
    finite = np.maximum(scores.astype(np.float64), _FLOOR)

    def loss(log_temperature: float) -> float:
        return -(targets * special.log_softmax(finite / np.exp(log_temperature), axis=1)).sum()

    best = optimize.minimize_scalar(loss, bounds=np.log([0.02, 50]), options={"xatol": 1e-8})
    return float(np.exp(best.x))
