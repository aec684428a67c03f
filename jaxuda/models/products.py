"""The matrix product of every network, with operands that may be narrower than its states.

XLA's fast product on a CPU takes bfloat16 only if the result is float32, and takes no transposed
left side. JAX's own gradient of a product would meet neither condition.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from jaxtyping import Array, Float


class _Form(NamedTuple):
    left: DTypeLike
    right: DTypeLike
    operands: DTypeLike
    result: DTypeLike
    transposed: bool


def product(
    left: Float[Array, "*batch m k"],
    right: Float[Array, "*#batch k n"],
    operands: DTypeLike,
    result: DTypeLike | None = None,
    transposed: bool = False,
) -> Float[Array, "*batch m n"]:
    """`left @ right` or, if `transposed`, `left @ right.mT`. Both are first rounded to `operands`.

    The result has `left`'s dtype by default.
    """
    form = _Form(left.dtype, right.dtype, operands, result or left.dtype, transposed)
    return _product(form, left, right)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _product(form: _Form, left: Array, right: Array) -> Array:
    return _forward(form, left, right)[0]


def _forward(form: _Form, left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    left, right = stored(rounded(left, form.operands)), rounded(right, form.operands)
    return _multiply(left, right, form.result, form.transposed), (left, right)


def _backward(form: _Form, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    left, right = saved
    gradient = stored(rounded(gradient, form.operands))
    of_left = _multiply(gradient, right, form.left, not form.transposed)
    first, second = (gradient, left) if form.transposed else (left, gradient)
    if right.ndim == 2:  # A weight, which all rows share.
        first, second = (x.reshape(-1, x.shape[-1]) for x in (first, second))
    if right.ndim == 2 or first.size <= second.size:
        of_right = _multiply(first.mT, second, form.left)
    else:  # Attention's weights are too large to transpose.
        of_right = _multiply(second.mT, first, form.left).mT
    return of_left, of_right.astype(form.right)


_product.defvjp(_forward, _backward)


def _multiply(left: Array, right: Array, result: DTypeLike, transposed: bool = False) -> Array:
    axes = "...mk,...nk->...mn" if transposed else "...mk,...kn->...mn"
    plain = functools.partial(jnp.einsum, axes, preferred_element_type=result)

    def as_written(left: Array, right: Array) -> Array:
        """Or the compiler would fold a transposition on either side into the product."""
        return _row_major(plain(_row_major(left), _row_major(right)))

    return jax.lax.platform_dependent(left, right, cpu=as_written, default=plain)


def stored(x: Array) -> Array:
    """`x`, but a CPU computes it, and its gradient, once and in a loop of its own.

    That compiler would repeat cheap work wherever it is read, even within a slow transposition.
    """
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def _row_major(x: Array) -> Array:
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def rounded(x: Array, dtype: DTypeLike) -> Array:
    """`x.astype(dtype)`, to the same bits."""
    if (x.dtype, jnp.dtype(dtype)) == (jnp.float32, jnp.bfloat16):
        return _in_bfloat16(x)
    # If it has that dtype, it stays the very array. A scan would otherwise save a copy of it.
    return x if x.dtype == dtype else x.astype(dtype)


@jax.custom_jvp
def _in_bfloat16(x: Array) -> Array:
    return jax.lax.platform_dependent(x, cpu=_to_bfloat16, default=lambda x: x.astype(jnp.bfloat16))


@_in_bfloat16.defjvp
def _rounded_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _in_bfloat16(primals[0]), tangents[0].astype(jnp.bfloat16)


def _to_bfloat16(x: Array) -> Array:
    """To the nearest even. XLA's own conversion halves the speed of any loop that it ends."""
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    nearest = jnp.where(jnp.isnan(x), 0x7FC0, nearest)
    return jax.lax.bitcast_convert_type(nearest.astype(jnp.uint16), jnp.bfloat16)
