"""From the states of a text's tokens to the one vector that a head reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxuda.losses.sequence import segment_mean
from jaxuda.models.layers import States, Tokens
from jaxuda.models.positions import positions_in_segment
from jaxuda.system.fingerprint import identity

Vectors = Float[Array, "examples width"]
POOLER: Final = "pooler"  # The mode that takes the vector which the network itself gives.


def _last(states: States, segments: Tokens, count: int) -> Vectors:
    following = jnp.pad(segments[:, 1:], ((0, 0), (0, 1)))
    return segment_mean(states, jnp.where(segments != following, segments, 0), count)


def _first(states: States, segments: Tokens, count: int) -> Vectors:
    return segment_mean(states, jnp.where(positions_in_segment(segments) == 0, segments, 0), count)


def _max(states: States, segments: Tokens, count: int) -> Vectors:
    flat = states.reshape(-1, states.shape[-1]).astype(jnp.float32)
    found = jax.ops.segment_max(flat, segments.ravel(), count + 1)[1:]
    return jnp.where(jnp.isneginf(found), 0, found)


def _root_mean(states: States, segments: Tokens, count: int) -> Vectors:
    """The sum over the root of the length."""
    lengths = jax.nn.one_hot(segments - 1, count).sum(axis=(0, 1))
    return segment_mean(states, segments, count) * jnp.sqrt(lengths)[:, None]


_MODES: dict[str, Callable[[States, Tokens, int], Vectors]] = {
    "cls": _first,
    "last": _last,
    "max": _max,
    "mean": segment_mean,
    "root_mean": _root_mean,
    "weighted_mean": segment_mean,
}


@identity("Pooling")
@dataclass(frozen=True)
class Pooling:
    mode: str = POOLER
    normalise: bool = False  # To a length of 1.
    skip: int = 0  # Tokens at the start of each text that are left out.

    def __call__(self, states: States, segments: Tokens, count: int) -> Vectors:
        """In float32. Not for the mode `POOLER`."""
        positions = positions_in_segment(segments)
        pooled, pool = jnp.where(positions >= self.skip, segments, 0), _MODES[self.mode]
        if self.mode == "weighted_mean":  # Later tokens, which a decoder knows more at, weigh more.
            weights = positions[..., None] + jnp.float32(1)
            total = jnp.maximum(pool(weights, pooled, count), 1)
            vectors = pool(states * weights, pooled, count) / total
        else:
            vectors = pool(states, pooled, count)
        if not self.normalise:
            return vectors
        return vectors / optax.safe_norm(vectors, 1e-12, axis=1, keepdims=True)

    def scale(self, width: int) -> float:
        """For a head. The features of a unit vector are so small that it would barely learn."""
        return width**0.5 if self.normalise else 1.0
