"""From states to the likelihood of tokens. A large vocabulary is taken a part at a time."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxuda.losses.sequence import segment_mean, sequence_nll
from jaxuda.models.layers import States, Tokens
from jaxuda.models.products import product

Table = Float[Array, "vocabulary features"]
Bias = Float[Array, "vocabulary"] | None

_MOST_AT_ONCE = 32_768  # Tokens of a vocabulary whose logits are formed whole, as T5's are.
_PART = 8192
_ABSENT = -1e30


class Readout(NamedTuple):
    """The state that predicts each answer token, and the layer that turns it into logits."""

    states: States
    table: Table
    bias: Bias = None
    dtype: DTypeLike = jnp.float32  # Of the product's operands.

    @property
    def logits(self) -> Float[Array, "rows width vocabulary"]:
        """In float32."""
        logits = product(self.states, self.table, self.dtype, jnp.float32, transposed=True)
        return logits if self.bias is None else logits + self.bias

    def nll(self, tokens: Tokens, segments: Tokens, count: int) -> Float[Array, "count"]:
        """Of each answer, averaged over its tokens."""
        if len(self.table) <= _MOST_AT_ONCE:
            return sequence_nll(self.logits, tokens, segments, count)
        each = _nll_in_parts(self.dtype, self.states, self.table, self.bias, tokens)
        return segment_mean(each[..., None], segments, count)[:, 0]


def states_at(chosen: Bool[Array, "rows answers tokens"], states: States) -> States:
    """A product, since the backward pass of a gather would add in no fixed order."""
    return jnp.einsum("rak,rkd->rad", chosen.astype(states.dtype), states, precision="highest")


def unmarked(inputs: Tokens) -> Tokens:
    """`MaskedTokens` marks a token that is to be predicted as `~token`."""
    return jnp.maximum(inputs, ~inputs)


def marked_states(inputs: Tokens, states: States, answers: int) -> States:
    """A row's marks and its answer tokens are in the same order."""
    number = jnp.where(inputs < 0, jnp.cumsum(inputs < 0, axis=1), 0)
    return states_at(number[:, None] == jnp.arange(1, answers + 1)[:, None], states)


def _parts(table: Table) -> Array:
    return jnp.arange(math.ceil(len(table) / _PART))


def _part(readout: Readout, tokens: Tokens, index: Array) -> tuple[Array, Readout, Array, Array]:
    """Its first token, its layer, its logits, and where the right tokens are among them."""
    vocabulary = len(readout.table)
    size = min(128 * math.ceil(vocabulary / len(_parts(readout.table)) / 128), vocabulary)
    first = jnp.minimum(index * size, vocabulary - size)
    ids = first + jnp.arange(size)
    is_new = ids >= index * size  # The last part overlaps the one before it.
    rows = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=size)
    part = readout._replace(table=rows(readout.table), bias=jax.tree.map(rows, readout.bias))
    return first, part, jnp.where(is_new, part.logits, _ABSENT), is_new & (tokens[..., None] == ids)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _nll_in_parts(
    dtype: DTypeLike, states: States, table: Table, bias: Bias, tokens: Tokens
) -> Array:
    return _nll_forward(dtype, states, table, bias, tokens)[0]


def _nll_forward(
    dtype: DTypeLike, states: States, table: Table, bias: Bias, tokens: Tokens
) -> tuple[Array, tuple]:
    """An online softmax. It also sums the table's expected row, which is the states' gradient."""
    readout = Readout(states, table, bias, dtype)

    def add(sums: tuple[Array, ...], index: Array) -> tuple[tuple[Array, ...], None]:
        top, total, right, expected = sums
        _, part, logits, is_right = _part(readout, tokens, index)
        higher = jnp.maximum(top, logits.max(axis=-1, keepdims=True))
        weights, fade = jnp.exp(logits - higher), jnp.exp(top - higher)
        expected = fade * expected + product(weights, part.table, dtype)
        right += jnp.where(is_right, logits, 0).sum(axis=-1, keepdims=True)
        return (higher, fade * total + weights.sum(axis=-1, keepdims=True), right, expected), None

    zeros = jnp.zeros((*tokens.shape, 1))
    start: tuple[Array, ...] = zeros + _ABSENT, zeros, zeros, jnp.zeros(states.shape)
    (top, total, right, expected), _ = jax.lax.scan(add, start, _parts(table))
    nll = (top - right + jnp.log(total))[..., 0]
    return nll, (states, table, bias, tokens, top, total, expected / total)


def _nll_backward(
    dtype: DTypeLike, saved: tuple, gradient: Array
) -> tuple[Array, Array, Bias, None]:
    """The loop is for a table that is trained. For a frozen one, the compiler drops it."""
    states, table, bias, tokens, top, total, expected = saved
    readout, gradient = Readout(states, table, bias, dtype), gradient[..., None]

    def add(sums: tuple[Array, Bias], index: Array) -> tuple[tuple[Array, Bias], None]:
        first, _, logits, is_right = _part(readout, tokens, index)
        each = gradient * (jnp.exp(logits - top) / total - is_right)
        rows = product(jax.lax.collapse(each, 0, 2).T, jax.lax.collapse(states, 0, 2), dtype)

        def added(whole: Array, more: Array) -> Array:
            more = jax.lax.dynamic_slice_in_dim(whole, first, len(more)) + more.astype(whole.dtype)
            return jax.lax.dynamic_update_slice_in_dim(whole, more, first, 0)

        table, bias = sums
        return (added(table, rows), None if bias is None else added(bias, each.sum((0, 1)))), None

    zeros = jax.tree.map(jnp.zeros_like, (readout.table, readout.bias))
    (table, bias), _ = jax.lax.scan(add, zeros, _parts(readout.table))
    right = readout.table[tokens].astype(states.dtype)
    return (gradient * (expected - right)).astype(states.dtype), table, bias, None


_nll_in_parts.defvjp(_nll_forward, _nll_backward)
