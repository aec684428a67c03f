"""Fits a model's scores to held-out rows (Guo et al. 2017)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

LEAST_ROWS = 10

_FLOOR = -1e4  # For the logarithm of a probability of 0.
_LOG_TEMPERATURES = np.log([0.02, 50])
_BIAS_PRECISION = 4.0  # Of a Gaussian prior.


def probabilities(
    scores: Float[np.ndarray, "rows classes"], temperature: float = 1.0
) -> Float[np.ndarray, "rows classes"]:
    return special.softmax(scores.astype(np.float64) / temperature, axis=1)


def fit_temperature(
    scores: Float[np.ndarray, "rows classes"], truth: Int[np.ndarray, "rows"]
) -> float:
    """It changes no prediction, only how sure each is. It is 1 if the rows are too few."""
    if len(scores) < LEAST_ROWS:
        return 1.0
    return matching_temperature(scores, _softened(truth, scores.shape[1]))


def matching_temperature(
    scores: Float[np.ndarray, "rows classes"], targets: Float[np.ndarray, "rows classes"]
) -> float:
    """The one at which the scores best predict those probabilities."""
    finite = np.maximum(scores.astype(np.float64), _FLOOR)

    def loss(log_temperature: float) -> float:
        return -(targets * special.log_softmax(finite / np.exp(log_temperature), axis=1)).sum()

    best = optimize.minimize_scalar(loss, bounds=_LOG_TEMPERATURES, options={"xatol": 1e-8})
    return float(np.exp(best.x))


class Calibration(NamedTuple):
    temperature: float
    biases: Float[np.ndarray, "classes"]
    errors: Float[np.ndarray, "classes"]  # The standard error of each class's log-odds.

    def log_likelihoods(self, scores: np.ndarray) -> Float[np.ndarray, "rows classes"]:
        """The log-probabilities that would hold if all classes were equally common."""
        return special.log_softmax(scores / self.temperature + self.biases, axis=1)


def fit_calibration(
    scores: Float[np.ndarray, "rows classes"],
    truth: Int[np.ndarray, "rows"],
    usual: np.ndarray | float = 0.0,
) -> Calibration:
    """A temperature, and a bias for each class (Alexandari et al. 2020). Scores are finite.

    The bias of a class with few rows stays near its `usual` one.
    """
    targets = _softened(truth, scores.shape[1])
    log_prior = np.log(targets.mean(axis=0))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = scores / np.exp(point[0])
        found = special.log_softmax(scaled + point[1:] + log_prior, axis=1)
        errors, away = np.exp(found) - targets, point[1:] - usual
        value = -(targets * found).sum() + _BIAS_PRECISION * (away @ away) / 2
        return value, np.r_[-(errors * scaled).sum(), errors.sum(axis=0) + _BIAS_PRECISION * away]

    bounds = [_LOG_TEMPERATURES, *[(None, None)] * len(log_prior)]
    best = optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    temperature, biases = float(np.exp(best[0])), best[1:]
    fitted = special.softmax(scores / temperature + biases + log_prior, axis=1)
    information = (fitted * (1 - fitted)).sum(axis=0) + _BIAS_PRECISION
    return Calibration(temperature, biases, information**-0.5)


def _softened(truth: Int[np.ndarray, "rows"], classes: int) -> Float[np.ndarray, "rows classes"]:
    """As in Platt's scaling, a few rows that are all right do not justify certainty."""
    doubt = 1 / (len(truth) + 2)
    return np.where(np.eye(classes, dtype=bool)[truth], 1 - doubt, doubt / (classes - 1))
