"""GPT-2 (Radford et al. 2019) on packed rows.

A row is its inputs, then its answers. An answer continues its input and sees no other answer, so
an input is read once for all of its labels.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxuda.data.packing import Packed
from jaxuda.losses.sequence import segment_mean
from jaxuda.models.dropout import Dropout
from jaxuda.models.gpt2_config import Gpt2Config
from jaxuda.models.layers import (
    ACTIVATIONS,
    Affine,
    Bias,
    States,
    attend,
    attention_bias,
    layer_norm,
    vocabulary_logits,
)
from jaxuda.models.outputs import Activations
from jaxuda.models.repetition import Repetition


class Layer(nn.Module):
    config: Gpt2Config

    @nn.compact
    def __call__(self, x: States, bias: Bias) -> States:
        c = self.config
        dropout, depth = Dropout(c.dropout), c.width // c.heads
        normed = layer_norm(c.epsilon, "attention_norm", x.dtype)(x)
        fused = Affine(3 * c.width, name="qkv")(normed).reshape(*x.shape[:2], 3, c.heads, depth)
        query, key, value = jnp.unstack(fused, axis=2)
        mixed = attend(query * depth**-0.5, key, value, bias, Dropout(c.attention_dropout))
        x += dropout(Affine(c.width, name="o")(mixed.reshape(x.shape)))
        normed = layer_norm(c.epsilon, "feed_forward_norm", x.dtype)(x)
        hidden = ACTIVATIONS[c.activation](Affine(c.hidden_width, name="wi")(normed))
        return x + dropout(Affine(c.width, name="wo")(hidden))


def _visible(batch: Packed[Array]) -> Bool[Array, "rows queries keys"]:
    """A token sees itself and what precedes it, in its input and its answer. Padding sees none."""
    owners = jnp.hstack([batch.input_segments, batch.answer_owners])
    answers = jnp.hstack([jnp.zeros_like(batch.input_segments), batch.answer_segments])
    same_example = (owners[:, :, None] == owners[:, None]) & (owners[:, None] > 0)
    same_branch = (answers[:, :, None] == answers[:, None]) | (answers[:, None] == 0)
    return same_example & same_branch & jnp.tri(owners.shape[1], dtype=bool)


class Gpt2(nn.Module):
    config: Gpt2Config
    dtype: str = "float32"
    repeat: Repetition = Repetition()

    @nn.compact
    def __call__(self, batch: Packed[Array]) -> Activations:
        c, split = self.config, batch.inputs.shape[1]
        visible = _visible(batch)
        positions = jnp.maximum(visible.sum(axis=2) - 1, 0)
        words = nn.Embed(c.vocabulary, c.width, name="words")
        x = words(jnp.hstack([batch.inputs, batch.answers]))
        x += nn.Embed(c.positions, c.width, name="positions")(positions)
        x = Dropout(c.embedding_dropout)(x.astype(self.dtype))

        bias = attention_bias(visible, 0.0)
        states = self.repeat(self, Layer(c, parent=None), range(c.layers), x, bias)
        states[-1] = x = layer_norm(c.epsilon, "final_norm", x.dtype)(states[-1])

        # The opening token's state is the same for every text, and so large that it would make
        # a mean depend mostly on the text's length.
        pooled = jnp.where(positions[:, :split] > 0, batch.input_segments, 0)
        layers = tuple(segment_mean(one[:, :split], pooled, batch.examples) for one in states)
        found = Activations(x[:, :split], layers, layers[-1])
        if not batch.answers.size:
            return found
        previous = visible[:, split:] & (positions[:, split:, None] == positions[:, None] + 1)
        before = jnp.einsum("rak,rkd->rad", previous.astype(x.dtype), x, precision="highest")
        return found._replace(logits=vocabulary_logits(before, words.embedding))
