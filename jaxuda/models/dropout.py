"""Dropout, with random bits that cost little to compute and to compile.

Threefry's twenty rounds at every site more than double a step's compile time on a CPU. A mask
needs no such strength, so each element's bits are one keyed hash of its index. The index counts
rows first, so the bits are the same on any sharding, and with empty rows appended.
"""

import math

import flax.linen as nn
import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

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


class Dropout(nn.Module):
    rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        if self.rate == 0 or not self.has_rng("dropout"):
            return x
        bits = jax.random.bits(self.make_rng("dropout"), x.shape, jnp.uint32)
        return jnp.where(bits >= np.uint32(self.rate * 2**32), x * (1 / (1 - self.rate)), 0)
