"""Which attention a model runs with on a device, and the check that a fused one must pass."""

import functools
import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxuda.config.schema import ModelConfig
from jaxuda.errors import UsageError
from jaxuda.models.attention import Kernel, Mask, attend, prepare_mask
from jaxuda.models.dropout import NO_DROPOUT
from jaxuda.models.families import family_of
from jaxuda.models.families.family import NetworkConfig
from jaxuda.system import hosts

logger = logging.getLogger(__name__)

_FUSED: dict[str, Kernel] = {"gpu": "cudnn", "tpu": "splash"}
_MOST_ERROR = 0.03  # Of a norm. Rounding to bfloat16 gives a fifth of it.


def choose_attention(options: ModelConfig, network: NetworkConfig, platform: str) -> Kernel:
    """`auto` leaves out the TPU's kernel, which has never been compiled for one."""
    insists, kernel = options.attention == "fused", _FUSED.get(platform, "xla")
    if not insists and (options.attention, kernel) != ("auto", "cudnn"):
        return "plain"
    if insists and options.attention_dropout != "shared" and network != network.with_dropout(0):
        raise UsageError("model.attention=fused needs model.attention_dropout=shared.")
    if kernel == "splash" and family_of(network).attention_bias:
        _warn_once("A TPU's fused attention takes no position bias, so the plain one is used.")
        return "plain"
    depth = network.head_width
    if kernel == "cudnn" and (options.dtype != "bfloat16" or depth % 8 or depth > 128):
        if insists:
            raise UsageError(
                "On a GPU, model.attention=fused needs model.dtype=bfloat16, and heads of up to "
                f"128 features in multiples of 8. These are {options.dtype} and {depth}."
            )
        return "plain"
    # `compile` has no such device to try it on.
    if platform == jax.default_backend() and (fault := check_kernel(kernel, depth, options.dtype)):
        if insists:
            raise UsageError(f"Fused attention failed its check ({fault}). Unset model.attention.")
        _warn_once(f"Fused attention failed its check ({fault}), so the slower plain one is used.")
        return "plain"
    return kernel


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


@functools.cache
def check_kernel(kernel: Kernel, depth: int, dtype: str) -> str:
    """What is wrong with the kernel on this job's devices, if anything. Every host calls it."""
    try:
        error = fused_error(kernel, depth, dtype)
        fault = "" if error < _MOST_ERROR else f"it differs from the plain one by {error:.0%}"
    except Exception as failure:  # JAX, XLA and cuDNN each raise kinds of their own.
        fault = f"{type(failure).__name__}: {str(failure).strip().partition(chr(10))[0][:200]}"
    anywhere = any(hosts.from_each(bool(fault)))  # A host with a fault must take part too.
    return fault or ("it failed on another host" if anywhere else "")


def fused_error(kernel: Kernel, depth: int, dtype: str) -> float:
    """The largest relative error of its output or of a gradient, against plain float32."""
    errors = []
    for given in trials(depth, dtype, biased=kernel != "splash"):
        ours = attend_both_ways(kernel, dtype, given)
        exact = attend_both_ways("plain", "float32", given)
        for x, y in zip(ours, exact, strict=True):
            errors.append(np.linalg.norm(np.asarray(x, np.float32) - y) / np.linalg.norm(y))
    return float(np.max(errors))


class Trial(NamedTuple):
    """A stack of packed rows to try a kernel on."""

    query_segments: Any
    key_segments: Any
    query: Any
    key: Any
    value: Any
    output_gradient: Any
    bias: Any


def trials(depth: int, dtype: str, biased: bool = True) -> list[Trial]:
    """Self-attention, and a short answer's attention to its input, which has only a mask."""
    rng, (runs, rows, width, heads) = np.random.default_rng(0), (2, 2, 136, 2)

    def normal(*shape: int) -> np.ndarray:
        return rng.normal(size=shape).astype(jnp.dtype(dtype))

    segments = np.sort(rng.integers(0, 4, (runs, rows, width), np.int32))[..., ::-1]
    query, key, value, gradient = normal(4, runs, rows, width, heads, depth)
    bias = normal(runs, heads, width, width) if biased else None
    own = Trial(segments, segments, query, key, value, gradient, bias)
    few = np.s_[:, :, ::8]  # An odd number of queries.
    return [own, Trial(segments[few], segments, query[few], key, value, gradient[few], None)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def attend_both_ways(kernel: Kernel, dtype: str, stack: Trial) -> list[Array]:
    """The output, and the gradients of the queries, the keys, the values and any bias."""

    def run(given: Trial) -> list[Array]:
        heads, depth = given.query.shape[-2:]

        def mixed(query: Array, key: Array, value: Array, bias: Array | None) -> Array:
            mask = Mask(given.query_segments, given.key_segments, bias=bias)
            how = prepare_mask(kernel, mask, heads, dtype)
            found = attend(query, key, value, how, NO_DROPOUT, depth**-0.5)
            return found * (given.query_segments > 0)[..., None, None]

        states = (x.astype(dtype) for x in (given.query, given.key, given.value))
        output, backward = jax.vjp(mixed, *states, given.bias)
        return jax.tree.leaves([output, backward(given.output_gradient.astype(dtype))])

    return jax.vmap(run)(stack)
