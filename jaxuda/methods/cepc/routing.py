"""Sections 3.3 and 3.4: which source teaches each target document."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxuda.losses import log_density_ratio, transformation_cost
from jaxuda.methods.cepc.objective import Recipe
from jaxuda.training.stage import Result

Terms = Float[np.ndarray, "sources rows"]

_LEAST_COST = 1e-30  # A collapsed encoder gives 0.


class Routing(NamedTuple):
    """The two terms of the logarithm of Eq. 13, whose exponential would overflow."""

    capacity: Terms
    cost: Terms

    @property
    def teachers(self) -> Int[np.ndarray, "rows"]:
        """Eq. 14."""
        return (self.capacity + self.cost).argmax(axis=0).astype(np.int32)


def capacity_terms(aligned: Sequence[Result], scale: float = 1.0) -> Terms:
    """Eq. 12, on the vectors of each source's model at its chosen λ."""
    return np.array([log_density_ratio(*_vectors(one, scale)) for one in aligned], np.float64)


def cost_terms(alone: Sequence[Result], recipe: Recipe, scale: float = 1.0) -> Terms:
    """The inverse of Eq. 11, on the vectors of each source's model without alignment."""
    found = [transformation_cost(*_vectors(one, scale), quartic=recipe.quartic) for one in alone]
    costs = np.maximum(np.array(found, np.float64), _LEAST_COST)
    return (costs.max() if recipe.relative_cost else 1) / costs


def _vectors(result: Result, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """As the head reads them. On unit vectors, 1 over the cost would drown the density ratio."""
    outputs = result.outputs
    return scale * outputs["source"].features, scale * outputs["target"].features
