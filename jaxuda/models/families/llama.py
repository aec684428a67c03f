"""Llama (Touvron et al. 2023) on packed rows, and its like: SmolLM2, Mistral, and Qwen 2 and 3."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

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
from jaxuda.models.layer_stack import ByLayer, Execution
from jaxuda.models.layers import ACTIVATIONS, States
from jaxuda.models.positions import CausalRows, Rotary, Turn
from jaxuda.models.products import stored
from jaxuda.models.vocabulary import Readout, states_at
from jaxuda.system.fingerprint import identity


@identity("LlamaConfig")
@dataclass(frozen=True)
class LlamaConfig(NetworkConfig):
    """The defaults, here and in each variant, are what transformers takes an absent key for."""

    width: int = 4096
    hidden_width: int = 11008
    heads: int = 32
    key_heads: int = 0  # If they are fewer than the queries'.
    layers: int = 32
    vocabulary: int = 32000
    positions: int = 2048
    epsilon: float = 1e-6
    rotary: Rotary = Rotary()
    given_head_width: int = 0
    activation: str = "silu"
    window: int = 0  # The tokens that a windowed layer sees, its own included.
    windowed: tuple[bool, ...] = ()  # Whether each layer is, if not all are.
    query_bias: bool = False  # And that of the keys and values.
    output_bias: bool = False  # Of attention.
    feed_forward_bias: bool = False
    tied_output: bool = False
    dropout: float = 0.0  # Before a head.
    attention_dropout: float = 0.0
    language_head: bool = family.language_head(True)

    normalises_heads: ClassVar[bool] = False
    # The keys that only some variants read.
    keys: ClassVar[Mapping[str, str]] = {
        "query_bias": "attention_bias",
        "output_bias": "attention_bias",
        "feed_forward_bias": "mlp_bias",
    }

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        if raw.get("is_causal") is False or raw.get("use_bidirectional_attention"):
            raise UsageError("A decoder whose tokens see those after them cannot be used.")
        given = {"partial_rotary_factor": raw.get("partial_rotary_factor") or 1}
        given |= raw.get("rope_scaling") or raw.get("rope_parameters") or {}
        rotary = Rotary.from_hugging_face(given, raw.get("rope_theta") or Rotary.theta)
        fields = family.given_fields(raw, {**_KEYS, **cls.keys})
        if raw.get(_KEYS["key_heads"], 0) is None:
            fields["key_heads"] = 0
        found = cls(**fields, rotary=rotary)
        if found.heads % (found.key_heads or 1):
            raise UsageError("Its num_key_value_heads do not divide its num_attention_heads.")
        return found._with_windows(raw)

    def _with_windows(self, raw: Mapping[str, Any]) -> Self:
        return self

    @property
    def head_width(self) -> int:
        return self.given_head_width or self.width // self.heads


@identity("MistralConfig")
@dataclass(frozen=True)
class MistralConfig(LlamaConfig):
    hidden_width: int = 14336
    key_heads: int = 8
    positions: int = 131_072

    keys: ClassVar[Mapping[str, str]] = {}

    def _with_windows(self, raw: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, window=raw.get("sliding_window", 4096) or 0)


@identity("Qwen2Config")
@dataclass(frozen=True)
class Qwen2Config(LlamaConfig):
    hidden_width: int = 22016
    key_heads: int = 32
    vocabulary: int = 151_936
    positions: int = 32768
    query_bias: bool = True

    keys: ClassVar[Mapping[str, str]] = {}

    def _with_windows(self, raw: Mapping[str, Any]) -> Self:
        if not (raw.get("use_sliding_window") and (window := raw.get("sliding_window", 4096))):
            return self
        listed = [kind == "sliding_attention" for kind in raw.get("layer_types") or ()]
        later = [index >= raw.get("max_window_layers", 28) for index in range(self.layers)]
        return dataclasses.replace(self, window=window, windowed=tuple(listed or later))


@identity("Qwen3Config")
@dataclass(frozen=True)
class Qwen3Config(Qwen2Config):
    given_head_width: int = 128
    query_bias: bool = False

    normalises_heads: ClassVar[bool] = True
    keys: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("query_bias", "output_bias"), "attention_bias"
    )


_KEYS = {
    **family.USUAL_KEYS,
    "key_heads": "num_key_value_heads",
    "epsilon": "rms_norm_eps",
    "given_head_width": "head_dim",
    "activation": "hidden_act",
    "attention_dropout": "attention_dropout",
}


def _norm(config: LlamaConfig, name: str, x: Array) -> Array:
    return nn.RMSNorm(epsilon=config.epsilon, dtype=x.dtype, name=name)(x)


class Layer(nn.Module):
    config: LlamaConfig
    execution: Execution

    @nn.compact
    def __call__(self, x: States, how: PreparedMask, turn: Turn, places: Places) -> States:
        c, depth, linear = self.config, self.config.head_width, self.execution.linear
        x = stored(x)  # Or a CPU would add up all earlier layers' terms wherever it is read.
        normed, shared = _norm(c, "attention_norm", x), c.key_heads or c.heads
        query, key, value = (
            linear(heads * depth, c.query_bias, name=name)(normed).reshape(*x.shape[:2], -1, depth)
            for name, heads in (("q", c.heads), ("k", shared), ("v", shared))
        )
        if c.normalises_heads:
            query, key = _norm(c, "q_norm", query), _norm(c, "k_norm", key)
        drop = Dropout(c.attention_dropout, places).draw()
        mixed = attend(turn(query), turn(key), value, how, drop, depth**-0.5)
        x += linear(c.width, c.output_bias, name="o")(mixed.reshape(*x.shape[:2], -1))

        normed = _norm(c, "feed_forward_norm", x)
        both = (linear(c.hidden_width, c.feed_forward_bias, name=n)(normed) for n in ("gate", "wi"))
        return x + linear(c.width, c.feed_forward_bias, name="wo")(
            *both, before=lambda gate, x: ACTIVATIONS[c.activation](gate) * x
        )


class Llama(nn.Module):
    config: LlamaConfig
    execution: Execution = Execution()

    @nn.compact
    def __call__(self, batch: Packed[Array]) -> Activations:
        c, split = self.config, batch.inputs.shape[1]
        tokens, mask, positions, sequences, previous = CausalRows.of(batch)
        words = nn.Embed(c.vocabulary, c.width, name="words")
        x = words(tokens).astype(self.execution.states)

        masks, kinds = [mask], (False,) * c.layers
        if 0 < c.window < tokens.shape[1]:
            masks.append(mask._replace(window=c.window - 1, positions=positions))
            kinds = c.windowed or (True,) * c.layers
        how = ByLayer([self.execution.prepare_mask(one, c.heads) for one in masks], kinds)
        given = c.rotary.turn(positions, c.head_width), self.execution.places(sequences, positions)
        layer = Layer(c, self.execution, parent=None)
        states = self.execution.repeat(self, layer, range(c.layers), x, how, *given)
        states[-1] = x = _norm(c, "final_norm", states[-1])

        # Before the final norm, a text's first state is so large that it would rule a mean.
        later = jnp.where(positions[:, :split] > 0, batch.input_segments, 0)
        layers = tuple(segment_mean(one[:, :split], later, batch.examples) for one in states)
        vectors = segment_mean(x[:, :split], batch.input_segments, batch.examples)
        found = Activations(x[:, :split], layers, vectors)
        if not batch.answers.size:
            return found
        output = words if c.tied_output else nn.Embed(c.vocabulary, c.width, name="output")
        readout = Readout(states_at(previous, x), output.embedding, dtype=self.execution.dtype)
        return found._replace(readout=readout)


_MODULES = {
    "words": "embed_tokens",
    "attention_norm": "input_layernorm",
    **{name: f"self_attn.{name}_proj" for name in "qkvo"},
    **{name: f"self_attn.{name}" for name in ("q_norm", "k_norm")},
    "feed_forward_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "wi": "mlp.up_proj",
    "wo": "mlp.down_proj",
    "final_norm": "norm",
    "output": "lm_head",
}


def _family(stem: str, tokenizer: str, presets: Mapping[str, LlamaConfig]) -> family.Family:
    whole = TorchClass(f"{stem}ForCausalLM", "model.", "CAUSAL_LM", {"output": "lm_head"})
    return family.Family(
        config=type(next(iter(presets.values()))),
        network=Llama,
        presets=presets,
        tokenizer=TokenizerSpec(tokenizer, opens=True, closes=False, varies=True),
        language_objective="next token",
        work=family.decoder_work,
        export=family.Export(
            peft_targets=(r".*\.[kv]_proj", r".*down_proj", r".*\.[qv]_proj"),
            encoder=TorchClass(f"{stem}Model"),
            language_model=whole,
        ),
        tuning=lambda config, peft: {"model.peft": peft or "ia3", "train.batch_size": 8},
        hugging_face_name=family.named_by(_MODULES, "layers"),
        modern_name=lambda name: name.removeprefix("model."),
        learning_rates={"lora": 3e-4, "adapter": 3e-4, "none": 2e-5},
    )


_SMOL = LlamaConfig(576, 1536, 9, 3, 30, 49152, 8192, 1e-5, Rotary(1e5), tied_output=True)
_LLAMA = LlamaConfig(4096, 14336, 32, 8, 32, 128_256, 131_072, 1e-5, Rotary(5e5, 8, (8192, 1, 4)))
_MISTRAL = MistralConfig(vocabulary=32768, positions=32768, epsilon=1e-5, rotary=Rotary(1e6))
_QWEN2 = Qwen2Config(3584, 18944, 28, 4, 28, 152_064, rotary=Rotary(1e6))
_QWEN3 = Qwen3Config(4096, 12288, 32, 8, 36, positions=40960, rotary=Rotary(1e6))

LLAMA = _family(
    "Llama",
    "PreTrainedTokenizerFast",
    {
        "HuggingFaceTB/SmolLM2-135M-Instruct": _SMOL,
        "meta-llama/Llama-3.1-8B": _LLAMA,
        "meta-llama/Llama-3.1-8B-Instruct": _LLAMA,
    },
)
MISTRAL = _family(
    "Mistral",
    "PreTrainedTokenizerFast",
    {"mistralai/Mistral-7B-v0.3": _MISTRAL, "mistralai/Mistral-7B-Instruct-v0.3": _MISTRAL},
)
QWEN2 = _family(
    "Qwen2",
    "Qwen2Tokenizer",
    {
        "Qwen/Qwen2.5-7B": dataclasses.replace(_QWEN2, positions=131_072),
        "Qwen/Qwen2.5-7B-Instruct": _QWEN2,
    },
)
QWEN3 = _family("Qwen3", "Qwen2Tokenizer", {"Qwen/Qwen3-8B": _QWEN3})
