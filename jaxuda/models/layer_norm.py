"""Layer normalisation, in float32 whatever the dtype of the states."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxuda.models.products import stored


class LayerNorm(nn.Module):
    """Its own gradient takes fewer passes over the states than JAX's would."""

    epsilon: float
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:]).astype(jnp.float32)
        bias = jnp.zeros_like(scale)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, x.shape[-1:]).astype(jnp.float32)
        return _normalise(self.epsilon, x, scale, bias)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalise(epsilon: float, x: Array, scale: Array, bias: Array) -> Array:
    return _normalise_forward(epsilon, x, scale, bias)[0]


def _normalise_forward(epsilon: float, x: Array, scale: Array, bias: Array) -> tuple[Array, tuple]:
    x = stored(x)
    mean = x.mean(axis=-1, keepdims=True, dtype=jnp.float32)
    inverse = jax.lax.rsqrt(jnp.square(x - mean).mean(axis=-1, keepdims=True) + epsilon)
    return ((x - mean) * inverse * scale + bias).astype(x.dtype), (x, mean, inverse, scale)


def _normalise_backward(epsilon: float, saved: tuple, gradient: Array) -> tuple[Array, ...]:
    x, mean, inverse, scale = saved
    gradient = stored(gradient)
    unit, scaled = (x - mean) * inverse, gradient * scale
    along = (scaled * unit).mean(axis=-1, keepdims=True)
    of_x = inverse * (scaled - scaled.mean(axis=-1, keepdims=True) - unit * along)
    tokens = range(x.ndim - 1)
    of_scale = (gradient * unit.astype(x.dtype)).sum(tokens, jnp.float32)
    return of_x.astype(x.dtype), of_scale, gradient.sum(tokens, jnp.float32)


_normalise.defvjp(_normalise_forward, _normalise_backward)
