"""BERT (Devlin et al. 2019) on packed rows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxuda.data.examples import PAIR_START
from jaxuda.data.packing import Packed
from jaxuda.losses.sequence import segment_mean
from jaxuda.models.bert_config import BertConfig
from jaxuda.models.dropout import Dropout
from jaxuda.models.layers import (
    ACTIVATIONS,
    Affine,
    Bias,
    States,
    Tokens,
    attend,
    attention_bias,
    layer_norm,
)
from jaxuda.models.outputs import Activations
from jaxuda.models.repetition import Repetition


def positions_in_segment(segments: Tokens) -> Tokens:
    """Counts from 0 in each text. Padding is all at 0."""
    places = jnp.arange(segments.shape[1])
    opens = segments != jnp.pad(segments[:, :-1], ((0, 0), (1, 0)))
    return jnp.where(segments > 0, places - jax.lax.cummax(places * opens, axis=1), 0)


class Layer(nn.Module):
    config: BertConfig
    examples: int

    @nn.compact
    def __call__(
        self, x: States, bias: Bias, openers: Tokens | None = None
    ) -> States | tuple[States, Array]:
        """All states, and any at `openers` alone, which past the attention cost far less."""
        c = self.config
        dropout, depth = Dropout(c.dropout), c.width // c.heads
        query, key, value = (
            Affine(c.width, name=name)(x).reshape(*x.shape[:2], c.heads, depth) for name in "qkv"
        )
        mixed = attend(query * depth**-0.5, key, value, bias, Dropout(c.attention_dropout))
        mixed = mixed.reshape(x.shape)

        o, wo = Affine(c.width, name="o"), Affine(c.width, name="wo")
        wi = Affine(c.hidden_width, name="wi")
        norms = [layer_norm(c.epsilon, f"{n}_norm", x.dtype) for n in ("attention", "feed_forward")]

        def finish(x: Array, mixed: Array) -> Array:
            x = norms[0](x + dropout(o(mixed)))
            return norms[1](x + dropout(wo(ACTIVATIONS[c.activation](wi(x)))))

        states = finish(x, mixed)
        if openers is None:
            return states
        picked = (segment_mean(one, openers, self.examples).astype(x.dtype) for one in (x, mixed))
        return states, finish(*picked)


class Bert(nn.Module):
    config: BertConfig
    dtype: str = "float32"
    repeat: Repetition = Repetition()

    @nn.compact
    def __call__(self, batch: Packed[Array]) -> Activations:
        c, segments = self.config, batch.input_segments
        positions = positions_in_segment(segments)
        types = nn.Embed(c.token_types, c.width, name="token_types").embedding
        kind = types[0]
        if PAIR_START in batch.values and c.token_types > 1:
            is_second = positions >= jnp.asarray(batch.values[PAIR_START])[segments - 1]
            kind = jnp.where(is_second[..., None], types[1], kind)
        x = (
            nn.Embed(c.vocabulary, c.width, name="words")(batch.inputs)
            + nn.Embed(c.positions, c.width, name="positions")(positions)
            + kind
        ).astype(self.dtype)
        x = Dropout(c.dropout)(layer_norm(c.epsilon, "embedding_norm", x.dtype)(x))

        bias = attention_bias(segments[:, :, None] == segments[:, None, :], 0.0)
        layer, indices = Layer(c, batch.examples, parent=None), range(c.layers)
        states = [x, *self.repeat(self, layer, indices[:-1], x, bias)]
        openers = jnp.where(positions == 0, segments, 0)
        [(x, first)] = self.repeat(self, layer, indices[-1:], states[-1], bias, openers)
        layers = [segment_mean(one, segments, batch.examples) for one in (*states[1:], x)]
        pooled = jnp.tanh(Affine(c.width, name="pooler")(jnp.asarray(first, jnp.float32)))
        return Activations(x, tuple(layers), pooled)
