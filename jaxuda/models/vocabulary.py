"""From states to the likelihood of tokens. A large vocabulary is taken a part at a time."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxuda.losses.sequence import segment_mean, sequence_nll
from jaxuda.models.layers import States, Tokens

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

    @property
    def logits(self) -> Float[Array, "rows width vocabulary"]:
        """In float32."""
        logits = _logits(self.states, self.table.astype(self.states.dtype))
        return logits if self.bias is None else logits + self.bias

    def nll(self, tokens: Tokens, segments: Tokens, count: int) -> Float[Array, "count"]:
        """Of each answer, averaged over its tokens."""
        if len(self.table) <= _MOST_AT_ONCE:
            return sequence_nll(self.logits, tokens, segments, count)
        return segment_mean(_nll_in_parts(*self, tokens)[..., None], segments, count)[:, 0]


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


@jax.custom_vjp
def _logits(states: States, table: Array) -> Array:
    return jnp.einsum("rwd,vd->rwv", states, table, preferred_element_type=jnp.float32)


def _logits_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """In the states' dtype, as every other product's is."""
    states, table = saved
    gradient = gradient.astype(states.dtype)
    return gradient @ table, jnp.einsum("rwv,rwd->vd", gradient, states)


_logits.defvjp(lambda *given: (_logits(*given), given), _logits_backward)


def _parts(table: Table) -> Array:
    return jnp.arange(math.ceil(len(table) / _PART))


def _part(readout: Readout, tokens: Tokens, index: Array) -> tuple[Array, Readout, Array, Array]:
    """Its first token, its layer, its logits, and where the right tokens are among them."""
    vocabulary = len(readout.table)
    size = min(128 * math.ceil(vocabulary / len(_parts(readout.table)) / 128), vocabulary)
    first = jnp.minimum(index * size, vocabulary - size)
    ids = first + jnp.arange(size)
    is_new = ids >= index * size  # The last part overlaps the one before it.
    layer = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), readout[1:])
    part = Readout(readout.states, *layer)
    return first, part, jnp.where(is_new, part.logits, _ABSENT), is_new & (tokens[..., None] == ids)


@jax.custom_vjp
def _nll_in_parts(states: States, table: Table, bias: Bias, tokens: Tokens) -> Array:
    return _nll_forward(states, table, bias, tokens)[0]


def _nll_forward(states: States, table: Table, bias: Bias, tokens: Tokens) -> tuple[Array, tuple]:
    """An online softmax. It also sums the table's expected row, which is the states' gradient."""
    readout = Readout(states, table, bias)

    def add(sums: tuple[Array, ...], index: Array) -> tuple[tuple[Array, ...], None]:
        top, total, right, expected = sums
        _, part, logits, is_right = _part(readout, tokens, index)
        higher = jnp.maximum(top, logits.max(axis=-1, keepdims=True))
        weights, fade = jnp.exp(logits - higher), jnp.exp(top - higher)
        factors = (x.astype(states.dtype) for x in (weights, part.table))
        expected = fade * expected + jnp.matmul(*factors, preferred_element_type=jnp.float32)
        right += jnp.where(is_right, logits, 0).sum(axis=-1, keepdims=True)
        return (higher, fade * total + weights.sum(axis=-1, keepdims=True), right, expected), None

    zeros = jnp.zeros((*tokens.shape, 1))
    start: tuple[Array, ...] = zeros + _ABSENT, zeros, zeros, jnp.zeros(states.shape)
    (top, total, right, expected), _ = jax.lax.scan(add, start, _parts(table))
    nll = (top - right + jnp.log(total))[..., 0]
    return nll, (readout, tokens, top, total, expected / total)


def _nll_backward(saved: tuple, gradient: Array) -> tuple[Array, Array, Bias, None]:
    """The loop is for a table that is trained. For a frozen one, the compiler drops it."""
    readout, tokens, top, total, expected = saved
    states, gradient = readout.states, gradient[..., None]

    def add(sums: tuple[Array, Bias], index: Array) -> tuple[tuple[Array, Bias], None]:
        first, _, logits, is_right = _part(readout, tokens, index)
        each = gradient * (jnp.exp(logits - top) / total - is_right)
        rows = jnp.einsum("rwv,rwd->vd", each.astype(states.dtype), states)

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
