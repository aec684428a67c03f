"""A padded batch of vectors, and the arithmetic that the losses share."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Scalar = Float[Array, ""]
Vectors = Float[Array, "rows width"]
Mask = Bool[Array, "rows"] | None

_LEAST_SPREAD = 1e-6  # Identical rows would give 0.


class Sample(NamedTuple):
    values: Vectors  # In float32, and 0 in padded rows.
    weights: Float[Array, "rows"]  # 1 for a real row, else 0.

    @property
    def size(self) -> Scalar:
        return self.weights.sum()

    @property
    def mean(self) -> Float[Array, "width"]:
        return self.values.sum(axis=0) / jnp.maximum(self.size, 1)

    def shifted(self, origin: Float[Array, "width"]) -> Vectors:
        return (self.values - origin) * self.weights[:, None]


def samples(
    source: Vectors, target: Vectors, source_mask: Mask, target_mask: Mask, least: int = 1
) -> tuple[Sample, Sample]:
    chex.assert_rank([source, target], 2)
    chex.assert_equal_shape_suffix([source, target], 1)
    if min(len(source), len(target)) < least:
        raise ValueError(f"This needs a batch size of {least} or more on each side.")

    def sample(values: Vectors, mask: Mask) -> Sample:
        weights = row_weights(mask, len(values))
        return Sample(jnp.where(weights[:, None] > 0, values.astype(jnp.float32), 0), weights)

    return sample(source, source_mask), sample(target, target_mask)


def centre(sides: tuple[Sample, Sample]) -> tuple[list[Vectors], Scalar]:
    """Both sides less their joint mean, and the mean squared distance over all pairs of rows."""
    count = sum(side.size for side in sides)
    mean = sum(side.values.sum(axis=0) for side in sides) / jnp.maximum(count, 1)
    # Centred, so that |x|² + |y|² - 2xy does not cancel away its digits.
    centred = [side.shifted(jax.lax.stop_gradient(mean)) for side in sides]
    spread = 2 * sum(jnp.square(x).sum() for x in centred) / jnp.maximum(count - 1, 1)
    return centred, jnp.maximum(spread, _LEAST_SPREAD)


def squared_distances(x: Vectors, y: Vectors) -> Float[Array, "rows other_rows"]:
    norms = jnp.square(x).sum(axis=1)[:, None] + jnp.square(y).sum(axis=1)
    return jnp.maximum(norms - 2 * matmul(x, y.T), 0)


def row_weights(mask: Mask, rows: int) -> Float[Array, "rows"]:
    if mask is None:
        return jnp.ones(rows, jnp.float32)
    chex.assert_shape(mask, (rows,))
    return mask.astype(jnp.float32)


def matmul(a: Array, b: Array) -> Array:
    """By default, an accelerator rounds the factors of a float32 product."""
    return jnp.matmul(a, b, precision="highest")


def safe_sqrt(x: Array) -> Array:
    """With a gradient of 0 at 0, where the true one is infinite."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))
