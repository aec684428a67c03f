"""Dropout, with random bits that cost little to compute and to compile.

Threefry's twenty rounds at every site more than double a step's compile time on a CPU. A mask
needs no such strength, so each element's bits are one keyed hash: of its token's example, of the
token's position in it, and of the feature. No packing or sharding can then change them.
"""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

Places = UInt32[Array, "rows width"]
Weights = Float[Array, "rows heads queries keys"]
_Key = UInt32[Array, "2"]
_FIRST, _SECOND = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)  # MurmurHash3's finaliser.


def _hash(key: _Key, x: Array) -> Array:
    x += key[0]
    x = (x ^ (x >> 16)) * _FIRST
    x = (x ^ (x >> 13) ^ key[1]) * _SECOND
    return x ^ (x >> 16)


def _bits(key: _Key, bit_width: int, shape: tuple[int, ...]) -> Array:
    assert bit_width == 32
    return _hash(key, jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape))


def _fold_in(key: _Key, data: int | Array) -> _Key:
    return _hash(key, jnp.uint32(data) ^ np.array([0, _FIRST], np.uint32))


_HASHED = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, jnp.uint32), seed),
    split=lambda key, shape: _bits(key, 32, (*shape, 2)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="hashed",
)


def dropout_rngs(key: PRNGKeyArray | None) -> dict[str, PRNGKeyArray]:
    """The `rngs` of `Module.apply`. Without a key, dropout is off."""
    if key is None:
        return {}
    return {"dropout": jax.random.wrap_key_data(jax.random.key_data(key), impl=_HASHED)}


def token_places(segments: Int[Array, "rows width"], positions: Array) -> Places:
    """Far apart, so that the features of two tokens do not count through the same numbers."""
    return _hash(jnp.zeros(2, jnp.uint32), (segments << 16 ^ positions).astype(jnp.uint32))


class Drop(NamedTuple):
    """One use of dropout, as a pure function. Without a key it is off.

    Without `places`, `x` has a row for each example, which no packing moves.
    """

    rate: float
    key: PRNGKeyArray | None
    places: Places | None

    def __call__(self, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        if self.places is None:
            return self._at(jax.lax.iota(jnp.uint32, x.size).reshape(x.shape), x)
        return self._at(self.places[..., None] + jax.lax.iota(jnp.uint32, x.shape[-1]), x)

    def on_weights(self, queries: Places, weights: Weights) -> Weights:
        """With bits for each head, query and key. Its own `places` are the keys'."""
        assert self.places is not None
        heads = jax.lax.iota(jnp.uint32, weights.shape[1])
        by_head = _hash(jnp.zeros(2, jnp.uint32), queries[:, None] + heads[:, None])
        return self._at(by_head[..., None] + self.places[:, None, None], weights)

    def _at(self, elements: UInt32[Array, "..."], x: Array) -> Array:
        if self.key is None:
            return x
        bits = _hash(jax.random.key_data(self.key), elements)
        return jnp.where(bits >= np.uint32(self.rate * 2**32), x * (1 / (1 - self.rate)), 0)


NO_DROPOUT = Drop(0.0, None, None)


class Dropout(nn.Module):
    rate: float
    places: Places | None = None

    def __call__(self, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        return self.draw()(x)

    def draw(self) -> Drop:
        if self.rate == 0 or not self.has_rng("dropout"):
            return NO_DROPOUT
        return Drop(self.rate, self.make_rng("dropout"), self.places)
