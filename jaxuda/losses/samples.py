"""A padded batch of vectors, and the arithmetic that the losses share."""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Scalar = Float[Array, ""]
Vectors = Float[Array, "rows width"]
Mask = Bool[Array, "rows"] | None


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
