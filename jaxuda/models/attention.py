"""Attention on packed rows, for every network: in plain products, or as one fused call."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Shaped

from jaxuda.models.dropout import NO_DROPOUT, Drop, Places
from jaxuda.models.layers import Tokens, on_each_device
from jaxuda.models.products import product

Heads = Float[Array, "rows tokens heads depth"]
# "xla" is cuDNN's call as JAX writes it out for any device. "splash" is the TPU's.
Kernel = Literal["plain", "cudnn", "xla", "splash"]
_OnWeights = Drop | Callable[[Array], Array]

_MASKED = -1e9
_SPLASH_BLOCK = 128
MOST_FUSED_LOGITS = 2**31 - 1  # cuDNN counts the elements of a bias in 32 bits.
# From so many tokens on, plain attention takes a block of queries at a time, and keeps no weights.
_LONG, _QUERIES_AT_ONCE = 768, 256


class Mask(NamedTuple):
    """A query sees the keys of its own segment. Segment 0 is padding."""

    queries: Tokens
    keys: Tokens
    causal: bool = False
    bias: Float[Array, "heads queries keys"] | None = None
    # For self-attention. A key of branch 0 is for its whole segment, and any other for its branch.
    branches: Tokens | None = None
    window: int | None = None  # For self-attention: the farthest that a query sees.
    positions: Tokens | None = None  # What the window counts, if not places in the row.

    def visible(self) -> Bool[Array, "rows queries keys"]:
        visible = self.queries[:, :, None] == self.keys[:, None]
        if self.causal:
            visible &= jnp.tri(visible.shape[1], dtype=bool)
        if (branches := self.branches) is not None:
            visible &= (branches[:, :, None] == branches[:, None]) | (branches[:, None] == 0)
        if self.window is not None:
            at = jnp.arange(visible.shape[1])[None] if self.positions is None else self.positions
            visible &= abs(at[:, :, None] - at[:, None]) <= self.window
        return visible


class PreparedMask(NamedTuple):
    """A mask in the form that its kernel reads. It is made once, for all of a tower's layers."""

    kernel: Kernel
    mask: Mask
    # What is added to the logits or, for a fused call with no bias, whether each is visible.
    dense: Shaped[Array, "rows #heads queries keys"] | None
    dtype: DTypeLike  # Of the operands of attention's products.
    # If rows are far wider than the window, each block of so many queries is a row of its own.
    block: int = 0
    query_places: Places | None = None  # Given if each query has a dropout mask of its own.


def prepare_mask(kernel: Kernel, mask: Mask, heads: int, dtype: DTypeLike) -> PreparedMask:
    if kernel == "splash":
        assert mask.bias is None
        return PreparedMask(kernel, mask, None, dtype)
    block = 2 * mask.window if mask.window and mask.positions is None and not mask.causal else 0
    if mask.queries.shape[1] <= 3 * block or mask.bias is not None:
        block = 0
    own = Mask(_blocks(mask.queries, block), _bands(mask.keys, block)) if block else mask
    visible = own.visible()
    if block:
        ahead = np.arange(2 * block) - np.arange(block)[:, None]
        visible &= (ahead >= 0) & (ahead <= block)
    # Padding sees everything: a fused softmax over no key at all would give NaN.
    visible |= (own.queries == 0)[:, :, None]
    dense = jnp.where(visible[:, None], 0.0 if mask.bias is None else mask.bias, _MASKED)
    if kernel == "plain" or visible.size * heads > MOST_FUSED_LOGITS:
        return PreparedMask("plain", mask, dense.astype(jnp.float32), dtype, block)
    # For a bias of floats, cuDNN also writes a gradient in every layer.
    dense = visible[:, None] if mask.bias is None else dense.astype(dtype)
    # Under vmap, cuDNN needs one for each head.
    dense = jnp.broadcast_to(dense, (len(dense), heads, *dense.shape[2:]))
    return PreparedMask(kernel, mask, dense, dtype, block)


def _blocks(x: Array, block: int) -> Array:
    return _pad_tokens(x, block).reshape(-1, block, *x.shape[2:])


def _bands(x: Array, block: int) -> Array:
    """Each block, with half a block on either side."""
    x = _pad_tokens(x, block)
    x = jnp.pad(x, [(0, 0), (block // 2, block // 2), *[(0, 0)] * (x.ndim - 2)])
    return jnp.concatenate([_blocks(x[:, :-block], block), _blocks(x[:, block:], block)], axis=1)


def attend(
    query: Heads, key: Heads, value: Heads, how: PreparedMask, dropout: Drop, scale: float = 1.0
) -> Heads:
    """Dot-product attention with a float32 softmax. Several heads of queries may share a key's.

    `dropout` has the keys' places. If all queries share its mask, that drops whole values, which
    needs no bits for the weights and works around any kernel.
    """
    rows, tokens, heads, _ = query.shape
    if how.kernel != "plain" and key.shape[2] < heads:  # The form that `check_kernel` has tried.
        key, value = (jnp.repeat(x, heads // x.shape[2], axis=2) for x in (key, value))
    on_weights: _OnWeights = dropout
    block = how.block
    if dropout.places is not None and how.query_places is not None:
        queries, keys = how.query_places, dropout.places
        if block:
            queries, keys = _blocks(queries, block), _bands(keys, block)
        on_weights = functools.partial(dropout._replace(places=keys).on_weights, queries)
    elif dropout.places is not None:
        kept = dropout(jnp.ones((*key.shape[:2], heads), value.dtype))
        if value.shape[2] == heads:
            value, on_weights = value * kept[..., None], NO_DROPOUT
        else:
            on_weights = functools.partial(jnp.multiply, kept.swapaxes(1, 2)[:, :, None])
    if not block:
        return _mix(query, key, value, how, on_weights, scale)
    banded = _blocks(query, block), _bands(key, block), _bands(value, block)
    return _mix(*banded, how, on_weights, scale).reshape(rows, -1, *query.shape[2:])[:, :tokens]


def _mix(
    query: Heads, key: Heads, value: Heads, how: PreparedMask, on_weights: _OnWeights, scale: float
) -> Heads:
    if how.kernel == "plain":
        assert how.dense is not None
        if min(query.shape[1], key.shape[1]) >= _LONG and on_weights is NO_DROPOUT:
            return _plain_in_parts(query * scale, key, value, how.dense, how.dtype)
        return _plain(query * scale, key, value, how.dense, how.dtype, on_weights)
    assert on_weights is NO_DROPOUT, "A fused call cannot drop single weights."
    if how.kernel == "splash":
        mask = how.mask
        call = functools.partial(_splash, causal=mask.causal, window=mask.window)
        rows = mask.queries, mask.keys, mask.branches, mask.positions
        return on_each_device(call)(query * scale, key, value, *rows)
    call = functools.partial(_fused, scale=scale, implementation=how.kernel)
    operands = (x.astype(how.dtype) for x in (query, key, value))
    return on_each_device(call)(*operands, how.dense).astype(value.dtype)


def _plain(
    query: Heads, key: Heads, value: Heads, bias: Array, dtype: DTypeLike, dropout: _OnWeights
) -> Heads:
    # With heads before tokens, the compiler transposes these and not the far larger weights.
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))

    def by_head(left: Array, right: Array, result: DTypeLike, transposed: bool = False) -> Array:
        """Heads that read the same keys become one long head."""
        grouped = left.reshape(*right.shape[:2], -1, left.shape[-1])
        return product(grouped, right, dtype, result, transposed).reshape(*left.shape[:3], -1)

    logits = by_head(query, key, jnp.float32, transposed=True) + bias
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    # Dividing last saves a pass over the weights, forward and backward.
    mixed = by_head(dropout(weights.astype(value.dtype)), value, value.dtype)
    return (mixed / weights.sum(axis=-1, keepdims=True)).astype(value.dtype).swapaxes(1, 2)


def _plain_in_parts(query: Heads, key: Heads, value: Heads, bias: Array, dtype: DTypeLike) -> Heads:
    def parts(x: Array) -> Array:
        x = _pad_tokens(x, _QUERIES_AT_ONCE)
        return x.reshape(len(x), -1, _QUERIES_AT_ONCE, *x.shape[2:]).swapaxes(0, 1)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def one(part: tuple[Heads, Array]) -> Heads:
        return _plain(part[0], key, value, part[1].swapaxes(1, 2), dtype, NO_DROPOUT)

    mixed = jax.lax.map(one, (parts(query), parts(bias.swapaxes(1, 2)))).swapaxes(0, 1)
    return mixed.reshape(len(query), -1, *mixed.shape[3:])[:, : query.shape[1]]


def _fused(
    query: Heads,
    key: Heads,
    value: Heads,
    dense: Array,
    scale: float,
    implementation: Literal["cudnn", "xla"],
) -> Heads:
    (queries, keys), is_mask = dense.shape[2:], dense.dtype == bool
    if queries % 2 or keys % 2:  # cuDNN takes a bias only with even lengths.
        query, key, value = (_pad_tokens(x, 2) for x in (query, key, value))
        hidden, seen = (False, True) if is_mask else (_MASKED, 0.0)
        dense = jnp.pad(dense, ((0, 0), (0, 0), (0, 0), (0, keys % 2)), constant_values=hidden)
        dense = jnp.pad(dense, ((0, 0), (0, 0), (0, queries % 2), (0, 0)), constant_values=seen)
    bias, mask = (None, dense) if is_mask else (dense, None)
    mixed = jax.nn.dot_product_attention(
        query, key, value, bias, mask, scale=scale, implementation=implementation
    )
    return mixed[:, :queries]


def _splash(
    query: Heads,
    key: Heads,
    value: Heads,
    queries: Tokens,
    keys: Tokens,
    branches: Tokens | None,
    positions: Tokens | None,
    causal: bool,
    window: int | None,
) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    pad = functools.partial(_pad_tokens, multiple=_SPLASH_BLOCK)
    branches, positions = jax.tree.map(pad, (branches, positions))
    mask = Mask(pad(queries), pad(keys), causal, None, branches, window, positions)
    heads_first, heads = [pad(x).swapaxes(1, 2) for x in (query, key, value)], query.shape[2]
    make = functools.partial(splash.make_splash_mha_single_device, interpret=_interprets())
    if branches is None and window is None:
        pairs = mask.queries.shape[1], mask.keys.shape[1]
        fixed = splash.CausalMask(pairs) if causal else splash.FullMask(pairs)
        kernel = make(splash.MultiHeadMask([fixed] * heads))
        mixed = jax.vmap(kernel)(*heads_first, splash.SegmentIds(mask.queries, mask.keys))
    else:  # Segment ids cannot say this, so each row has a mask of its own.

        def one_row(row: tuple[Array, ...]) -> Array:
            kernel = make(row[0])
            # JAX has made an array of this flag, and would then branch on it.
            kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=None)
            return kernel(*row[1:])

        dense = jnp.repeat(mask.visible()[:, None], heads, axis=1)
        mixed = jax.lax.map(one_row, (dense, *heads_first))
    return mixed.swapaxes(1, 2)[:, : query.shape[1]]


def _interprets() -> bool:
    """Tests replace this, to run the TPU's kernel on a CPU."""
    return False


def _pad_tokens(x: Array, multiple: int) -> Array:
    return jnp.pad(x, [(0, 0), (0, -x.shape[1] % multiple), *[(0, 0)] * (x.ndim - 2)])
