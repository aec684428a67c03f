"""BERT (Devlin et al. 2019) on packed rows."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxuda.losses.sequence import segment_mean
from jaxuda.models import peft
from jaxuda.models.bert_config import BertConfig
from jaxuda.models.layers import (
    ACTIVATIONS,
    Bias,
    Dropout,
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


def _norm(config: BertConfig, name: str, x: States) -> States:
    return nn.LayerNorm(config.epsilon, dtype=x.dtype, use_fast_variance=False, name=name)(x)


class Layer(nn.Module):
    config: BertConfig

    @nn.compact
    def __call__(self, x: States, bias: Bias) -> States:
        c = self.config
        dropout, depth = Dropout(c.dropout), c.width // c.heads
        query, key, value = (
            Affine(c.width, name=name)(x).reshape(*x.shape[:2], c.heads, depth) for name in "qkv"
        )
        mixed = attend(query * depth**-0.5, key, value, bias, Dropout(c.attention_dropout))
        x += dropout(Affine(c.width, name="o")(mixed.reshape(x.shape)))
        x = _norm(c, "attention_norm", x)
        hidden = ACTIVATIONS[c.activation](Affine(c.hidden_width, name="wi")(x))
        return _norm(c, "feed_forward_norm", x + dropout(Affine(c.width, name="wo")(hidden)))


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
        x = Dropout(c.dropout)(_norm(c, "embedding_norm", x.astype(self.dtype)))
        bias = attention_bias(segments[:, :, None] == segments[:, None, :], 0.0)
        for index in range(c.layers):
            x = Layer(c, name=f"layer_{index}")(x, bias)
        first = segment_mean(x, jnp.where(positions == 0, segments, 0), count)
        return x, jnp.tanh(Affine(c.width, name="pooler")(first))


@functools.cache
def weight_shapes(config: BertConfig) -> peft.Params:
    tokens = jax.ShapeDtypeStruct((1, 1), jnp.int32)
    init = functools.partial(Bert(config).init, count=1)
    return jax.eval_shape(init, jax.random.key(0), tokens, tokens)["params"]
