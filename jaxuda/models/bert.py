"""BERT (Devlin et al. 2019) on packed rows."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxuda.losses.sequence import segment_mean
from jaxuda.models import peft
from jaxuda.models.bert_config import BertConfig
from jaxuda.models.dropout import Dropout
from jaxuda.models.layers import (
    ACTIVATIONS,
    Bias,
    Linear,
    States,
    Tokens,
    attend,
    attention_bias,
)

Affine = functools.partial(Linear, use_bias=True)


def positions_in_segment(segments: Tokens) -> Tokens:
    """Counts from 0 in each text. Padding is all at 0."""
    places = jnp.arange(segments.shape[1])
    opens = segments != jnp.pad(segments[:, :-1], ((0, 0), (1, 0)))
    return jnp.where(segments > 0, places - jax.lax.cummax(places * opens, axis=1), 0)


def _norm(config: BertConfig, name: str, dtype: DTypeLike) -> nn.LayerNorm:
    return nn.LayerNorm(config.epsilon, dtype=dtype, use_fast_variance=False, name=name)


class Layer(nn.Module):
    config: BertConfig

    @nn.compact
    def __call__(
        self, x: States, bias: Bias, pick: Callable[[States], Array] | None
    ) -> tuple[States, Any]:
        """All states, and the picked ones alone, which past the attention cost far less."""
        c = self.config
        dropout, depth = Dropout(c.dropout), c.width // c.heads
        query, key, value = (
            Affine(c.width, name=name)(x).reshape(*x.shape[:2], c.heads, depth) for name in "qkv"
        )
        mixed = attend(query * depth**-0.5, key, value, bias, Dropout(c.attention_dropout))
        mixed = mixed.reshape(x.shape)

        o, wo = Affine(c.width, name="o"), Affine(c.width, name="wo")
        wi = Affine(c.hidden_width, name="wi")
        norms = [_norm(c, name, x.dtype) for name in ("attention_norm", "feed_forward_norm")]

        def finish(x: Array, mixed: Array) -> Array:
            x = norms[0](x + dropout(o(mixed)))
            return norms[1](x + dropout(wo(ACTIVATIONS[c.activation](wi(x)))))

        return finish(x, mixed), pick and finish(pick(x), pick(mixed))


class Bert(nn.Module):
    config: BertConfig
    dtype: str = "float32"

    @nn.compact
    def __call__(
        self, tokens: Tokens, segments: Tokens, count: int
    ) -> tuple[States, Float[Array, "count width"]]:
        """The last layer's states, and the pooler's float32 output for segments 1 to `count`."""
        c = self.config
        positions = positions_in_segment(segments)
        x = (
            nn.Embed(c.vocabulary, c.width, name="words")(tokens)
            + nn.Embed(c.positions, c.width, name="positions")(positions)
            + nn.Embed(c.token_types, c.width, name="token_types").embedding[0]
        )
        x = Dropout(c.dropout)(_norm(c, "embedding_norm", self.dtype)(x.astype(self.dtype)))
        bias = attention_bias(segments[:, :, None] == segments[:, None, :], 0.0)

        def first_tokens(states: States) -> Array:
            openers = jnp.where(positions == 0, segments, 0)
            return segment_mean(states, openers, count).astype(states.dtype)

        for index in range(c.layers):
            pick = first_tokens if index == c.layers - 1 else None
            x, first = Layer(c, name=f"layer_{index}")(x, bias, pick)
        return x, jnp.tanh(Affine(c.width, name="pooler")(first.astype(jnp.float32)))


@functools.cache
def weight_shapes(config: BertConfig) -> peft.Params:
    tokens = jax.ShapeDtypeStruct((1, 1), jnp.int32)
    init = functools.partial(Bert(config).init, count=1)
    return jax.eval_shape(init, jax.random.key(0), tokens, tokens)["params"]
