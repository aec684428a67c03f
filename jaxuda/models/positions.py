"""Where a token lies in its own text, and the ways in which networks are told of that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxuda.data.batches.packing import Packed
from jaxuda.errors import UsageError
from jaxuda.models.attention import Heads, Mask
from jaxuda.models.layers import Tokens
from jaxuda.models.products import stored
from jaxuda.system.fingerprint import identity


def positions_in_segment(segments: Tokens) -> Tokens:
    """Counts from 0 in each text. Padding is all at 0."""
    places = jnp.arange(segments.shape[1])
    opens = segments != jnp.pad(segments[:, :-1], ((0, 0), (1, 0)))
    return stored(jnp.where(segments > 0, places - jax.lax.cummax(places * opens, axis=1), 0))


class CausalRows(NamedTuple):
    """A decoder's rows: the inputs, then the answers.

    An answer continues its input and sees no other answer, so an input is read once for all labels.
    """

    tokens: Tokens
    mask: Mask
    positions: Tokens
    sequences: Tokens  # Answers count down, so that none has an input's number.
    previous: Bool[Array, "rows answers tokens"]  # The token that predicts each answer token.

    @classmethod
    def of(cls, batch: Packed[Array]) -> "CausalRows":
        owners = jnp.hstack([batch.input_segments, batch.answer_owners])
        mask, split = Mask(owners, owners, causal=True), batch.inputs.shape[1]
        if batch.answer_lengths.shape[1] > 1:
            answers = jnp.hstack([jnp.zeros_like(batch.input_segments), batch.answer_segments])
            mask = mask._replace(branches=answers)
        visible = mask.visible() & (owners[:, None] > 0)
        positions = jnp.maximum(visible.sum(axis=2) - 1, 0)
        sequences = jnp.hstack([batch.input_segments, -batch.answer_segments])
        previous = visible[:, split:] & (positions[:, split:, None] == positions[:, None] + 1)
        return cls(jnp.hstack([batch.inputs, batch.answers]), mask, positions, sequences, previous)


def relative_bias(
    table: Float[Array, "buckets heads"], width: int, buckets: int, max_distance: int, causal: bool
) -> Float[Array, "heads queries keys"]:
    """T5's and MPNet's: a learnt offset of attention for each bucket of distances."""
    ahead = np.arange(1 - width, width + 1)
    offsets = jnp.take(table.T, position_buckets(ahead, buckets, max_distance, causal), 1)
    return _by_distance(offsets, width)


def position_buckets(
    ahead: Int[np.ndarray, "..."], buckets: int, max_distance: int, causal: bool
) -> Int[np.ndarray, "..."]:
    """The bucket of a key that is so far ahead: one each when near, then logarithmically wider."""
    if not causal:
        buckets //= 2
    distance = np.maximum(-ahead, 0) if causal else np.abs(ahead)
    exact = buckets // 2
    # In float32, as the checkpoints were trained, so that a bucket's edge falls the same way.
    growth = np.log(np.maximum(distance, 1).astype(np.float32) / exact)
    far = exact + (growth / math.log(max_distance / exact) * (buckets - exact)).astype(int)
    bucket = np.where(distance < exact, distance, np.minimum(far, buckets - 1))
    return bucket if causal else bucket + buckets * (ahead > 0)


def _by_distance(
    values: Float[Array, "heads distances"], width: int
) -> Float[Array, "heads queries keys"]:
    """`values` go from 1 - width ahead to width. A text sees the same wherever it lies in its row.

    Rows that are one shorter shift them by one each, where a gather would be slow on a TPU.
    """
    shifted = jnp.tile(values, width)[:, : width * (2 * width - 1)]
    return shifted.reshape(len(values), width, -1)[:, :, width - 1 :]


class Turn(NamedTuple):
    """The angles by which each token's queries and keys are rotated."""

    cos: Float[Array, "rows tokens 1 pairs"]
    sin: Float[Array, "rows tokens 1 pairs"]

    def __call__(self, x: Heads) -> Heads:
        """As in transformers, a feature of the first half pairs with one of the second."""
        first, second = jnp.split(stored(x), 2, axis=-1)
        turned = first * self.cos - second * self.sin, second * self.cos + first * self.sin
        return stored(jnp.concatenate([half.astype(x.dtype) for half in turned], axis=-1))


@identity("Rotary")
@dataclass(frozen=True)
class Rotary:
    """Rotary positions (Su et al. 2021)."""

    theta: float = 10_000.0
    slowing: float = 1.0  # Of all frequencies or, given `ramp`, of the low ones.
    # Llama 3's: the positions that it was first trained on, and the turns within them between
    # which the slowing fades out.
    ramp: tuple[float, ...] = ()

    @classmethod
    def from_hugging_face(cls, given: Mapping[str, Any] | None, theta: float) -> "Rotary":
        """From `rope_parameters` or the older `rope_scaling`."""
        given = given or {}
        kind = given.get("rope_type", given.get("type", "default"))
        theta = float(given.get("rope_theta", theta))
        if given.get("partial_rotary_factor", 1) != 1:
            kind = "partial"
        if kind in ("default", "dynamic"):  # They differ only beyond the model's positions.
            return cls(theta)
        if kind not in ("linear", "llama3"):
            raise UsageError(
                f"Rotary positions of type {kind!r} cannot be used. "
                "The types default, linear, dynamic and llama3 can."
            )
        keys = "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"
        ramp = tuple(float(given[key]) for key in keys if kind == "llama3")
        return cls(theta, float(given["factor"]), ramp)

    def turn(self, positions: Tokens, depth: int) -> Turn:
        # In float32, as the checkpoints were trained.
        rates = 1 / np.float32(self.theta) ** (np.arange(0, depth, 2, dtype=np.float32) / depth)
        kept = np.zeros_like(rates)
        if self.ramp:
            length, low, high = self.ramp
            kept = np.clip((length * rates / (2 * math.pi) - low) / (high - low), 0, 1)
        angles = positions[..., None, None] * ((1 - kept) * rates / self.slowing + kept * rates)
        return Turn(stored(jnp.cos(angles)), stored(jnp.sin(angles)))
