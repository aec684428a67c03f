"""Weights that follow a stage's progress from 0 to 1."""

from collections.abc import Callable

import jax.numpy as jnp

from jaxuda.losses.samples import Scalar


def tanh_ramp(progress: Scalar) -> Scalar:
    """2 / (1 + exp(-10p)) - 1, of Ganin et al. 2016."""
    return jnp.tanh(5 * progress)


RAMPS: dict[str, Callable[[Scalar], Scalar]] = {
    "tanh": tanh_ramp,
    "linear": lambda progress: progress,
    "constant": lambda progress: jnp.float32(0.5),
}
