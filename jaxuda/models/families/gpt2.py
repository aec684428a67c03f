"""GPT-2 (Radford et al. 2019) on packed rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from jaxuda.data.batches.packing import Packed
from jaxuda.data.text.tokenizer import TokenizerSpec
from jaxuda.errors import UsageError
from jaxuda.losses.sequence import segment_mean
from jaxuda.models.attention import PreparedMask, attend
from jaxuda.models.dropout import Dropout, Places
from jaxuda.models.families import family
from jaxuda.models.families.family import Activations, NetworkConfig, TorchClass
from jaxuda.models.layer_norm import LayerNorm
from jaxuda.models.layer_stack import Execution
from jaxuda.models.layers import ACTIVATIONS, States
from jaxuda.models.positions import CausalRows
from jaxuda.models.vocabulary import Readout, states_at
from jaxuda.system.fingerprint import identity


@identity("Gpt2Config")
@dataclass(frozen=True)
class Gpt2Config(NetworkConfig):
    """The defaults are those of the smallest GPT-2."""

    width: int = 768
    hidden_width: int = 3072
    heads: int = 12
    layers: int = 12
    vocabulary: int = 50257
    positions: int = 1024
    activation: str = "gelu_new"
    epsilon: float = 1e-5
    dropout: float = 0.1
    embedding_dropout: float = 0.1
    attention_dropout: float = 0.1
    language_head: bool = family.language_head(True)

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> "Gpt2Config":
        for key, usual in _ONLY_AS_USUAL.items():
            if raw.get(key, usual) != usual:
                raise UsageError(f"A GPT-2 with {key}={raw[key]} cannot be used.")
        fields = family.given_fields(raw, _KEYS)
        return cls(**fields, hidden_width=raw.get("n_inner") or 4 * raw.get("n_embd", cls.width))


_KEYS = {
    "width": "n_embd",
    "heads": "n_head",
    "layers": "n_layer",
    "vocabulary": "vocab_size",
    "positions": "n_positions",
    "activation": "activation_function",
    "epsilon": "layer_norm_epsilon",
    "dropout": "resid_pdrop",
    "embedding_dropout": "embd_pdrop",
    "attention_dropout": "attn_pdrop",
}
_ONLY_AS_USUAL = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
}

_PRESETS = {
    "distilbert/distilgpt2": Gpt2Config(layers=6),
    "openai-community/gpt2": Gpt2Config(),
    "openai-community/gpt2-medium": Gpt2Config(1024, 4096, heads=16, layers=24),
}


class Layer(nn.Module):
    config: Gpt2Config
    execution: Execution

    @nn.compact
    def __call__(self, x: States, how: PreparedMask, places: Places) -> States:
        c, affine = self.config, self.execution.affine
        dropout, depth = Dropout(c.dropout, places), c.head_width
        normed = LayerNorm(c.epsilon, name="attention_norm")(x)
        fused = affine(3 * c.width, name="qkv")(normed).reshape(*x.shape[:2], 3, c.heads, depth)
        query, key, value = jnp.unstack(fused, axis=2)
        drop = Dropout(c.attention_dropout, places).draw()
        mixed = attend(query, key, value, how, drop, depth**-0.5)
        x += dropout(affine(c.width, name="o")(mixed.reshape(x.shape)))
        normed = LayerNorm(c.epsilon, name="feed_forward_norm")(x)
        hidden = affine(c.hidden_width, name="wi")(normed)
        return x + dropout(affine(c.width, name="wo")(hidden, before=ACTIVATIONS[c.activation]))


class Gpt2(nn.Module):
    config: Gpt2Config
    execution: Execution = Execution()

    @nn.compact
    def __call__(self, batch: Packed[Array]) -> Activations:
        c, split = self.config, batch.inputs.shape[1]
        tokens, mask, positions, sequences, previous = CausalRows.of(batch)
        places = self.execution.places(sequences, positions)
        words = nn.Embed(c.vocabulary, c.width, name="words")
        x = words(tokens)
        x += nn.Embed(c.positions, c.width, name="positions")(positions)
        x = Dropout(c.embedding_dropout, places)(x.astype(self.execution.states))

        how = self.execution.prepare_mask(mask, c.heads)
        layer = Layer(c, self.execution, parent=None)
        states = self.execution.repeat(self, layer, range(c.layers), x, how, places)
        states[-1] = x = LayerNorm(c.epsilon, name="final_norm")(states[-1])

        # The opening token's state is the same for every text, and so large that it would make
        # a mean depend mostly on the text's length.
        pooled = jnp.where(positions[:, :split] > 0, batch.input_segments, 0)
        layers = tuple(segment_mean(one[:, :split], pooled, batch.examples) for one in states)
        found = Activations(x[:, :split], layers, layers[-1])
        if not batch.answers.size:
            return found
        readout = Readout(states_at(previous, x), words.embedding, dtype=self.execution.dtype)
        return found._replace(readout=readout)


_MODULES = {
    "words": "wte",
    "positions": "wpe",
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "o": "attn.c_proj",
    "feed_forward_norm": "ln_2",
    "wi": "mlp.c_fc",
    "wo": "mlp.c_proj",
    "final_norm": "ln_f",
}


hugging_face_name = family.named_by(_MODULES, "h")


def _tuning(config: Gpt2Config, peft: str | None) -> dict[str, Any]:
    keys = {"model.peft": peft or "ia3", "train.batch_size": 8}
    return keys | {"train.learning_rate": 3e-2} if keys["model.peft"] == "ia3" else keys


FAMILY = family.Family(
    config=Gpt2Config,
    network=Gpt2,
    presets=_PRESETS,
    # In GPT-2's training a document follows this token. It also leaves no input empty.
    tokenizer=TokenizerSpec("GPT2Tokenizer", opens=True, closes=False, end="<|endoftext|>"),
    language_objective="next token",
    work=family.decoder_work,
    export=family.Export(
        peft_targets=(r".*c_attn", r".*mlp\.c_proj", r".*c_attn"),
        encoder=TorchClass("GPT2Model"),
        language_model=TorchClass("GPT2LMHeadModel", "transformer.", "CAUSAL_LM"),
        vector=lambda config: {"mode": "mean", "skip": 1},
    ),
    tuning=_tuning,
    hugging_face_name=hugging_face_name,
    modern_name=lambda name: name.removeprefix("transformer."),
    transposed=False,
)
