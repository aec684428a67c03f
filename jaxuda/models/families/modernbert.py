"""ModernBERT (Warner et al. 2024) on packed rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxuda.data.batches.packing import Packed
from jaxuda.data.text.tokenizer import TokenizerSpec
from jaxuda.errors import UsageError, unknown
from jaxuda.losses.sequence import segment_mean
from jaxuda.models.attention import Mask, PreparedMask, attend
from jaxuda.models.dropout import Dropout, Places
from jaxuda.models.families import family
from jaxuda.models.families.family import Activations, NetworkConfig, TorchClass, TreePath
from jaxuda.models.layer_norm import LayerNorm
from jaxuda.models.layer_stack import ByLayer, Execution
from jaxuda.models.layers import ACTIVATIONS, Linear, Offsets, States
from jaxuda.models.pooling import Pooling
from jaxuda.models.positions import Rotary, Turn, positions_in_segment
from jaxuda.models.products import stored
from jaxuda.models.vocabulary import Readout, marked_states, unmarked
from jaxuda.system.fingerprint import identity


@identity("ModernBertConfig")
@dataclass(frozen=True)
class ModernBertConfig(NetworkConfig):
    """The defaults are ModernBERT-base's, but for the pooling."""

    width: int = 768
    hidden_width: int = 1152
    heads: int = 12
    layers: int = 22
    vocabulary: int = 50368
    positions: int = 8192
    activation: str = "gelu"
    epsilon: float = 1e-5
    local_span: int = 128  # A local layer sees half of it on either side.
    global_every: int = 3
    layer_types: tuple[str, ...] = ()  # If they are listed, in place of that.
    rotaries: tuple[Rotary, ...] = (Rotary(160_000.0), Rotary(10_000.0))  # Global, then local.
    pooling: str = "cls"
    pooler_activation: str = "gelu"
    norm_bias: bool = False
    attention_bias: bool = False
    feed_forward_bias: bool = False
    pooler_bias: bool = False
    output_bias: bool = True
    tied_output: bool = True
    dropout: float = 0.0  # Before the head.
    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    feed_forward_dropout: float = 0.0
    language_head: bool = family.language_head(False)

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> "ModernBertConfig":
        given, rotaries = raw.get("rope_parameters") or {}, []
        for usual, (kind, key) in zip(cls.rotaries, _THETAS.items(), strict=True):
            own = (given.get(kind) or {}) | (raw.get("rope_scaling") or {})
            rotaries.append(Rotary.from_hugging_face(own, raw.get(key) or usual.theta))
        types = tuple(raw.get("layer_types") or ())
        found = cls(**family.given_fields(raw, _KEYS), layer_types=types, rotaries=tuple(rotaries))
        if found.pooler_activation not in ACTIVATIONS:
            raise unknown("classifier_activation", found.pooler_activation, ACTIVATIONS)
        if found.pooling not in ("cls", "mean") or len(found.is_local) != found.layers:
            raise UsageError("Its classifier_pooling or its layer_types are not ModernBERT's.")
        return found

    @property
    def is_local(self) -> list[bool]:
        listed = [kind == "sliding_attention" for kind in self.layer_types]
        return listed or [index % self.global_every > 0 for index in range(self.layers)]


_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
_KEYS = {
    **family.USUAL_KEYS,
    "activation": "hidden_activation",
    "epsilon": "norm_eps",
    "local_span": "local_attention",
    "global_every": "global_attn_every_n_layers",
    "pooling": "classifier_pooling",
    "pooler_activation": "classifier_activation",
    "norm_bias": "norm_bias",
    "attention_bias": "attention_bias",
    "feed_forward_bias": "mlp_bias",
    "pooler_bias": "classifier_bias",
    "output_bias": "decoder_bias",
    "dropout": "classifier_dropout",
    "embedding_dropout": "embedding_dropout",
    "attention_dropout": "attention_dropout",
    "feed_forward_dropout": "mlp_dropout",
}

_PRESETS = {
    "answerdotai/ModernBERT-base": ModernBertConfig(pooling="mean", language_head=True),
    "answerdotai/ModernBERT-large": ModernBertConfig(
        1024, 2624, heads=16, layers=28, pooling="mean", language_head=True
    ),
}


def _norm(config: ModernBertConfig, name: str) -> LayerNorm:
    return LayerNorm(config.epsilon, config.norm_bias, name=name)


class Layer(nn.Module):
    config: ModernBertConfig
    execution: Execution
    is_first: bool = False  # It reads states that are normalised already.

    @nn.compact
    def __call__(self, x: States, sees: tuple[PreparedMask, Turn], places: Places) -> States:
        c, linear, (how, turn) = self.config, self.execution.linear, sees
        x = stored(x)  # Or a CPU would add up all earlier layers' terms wherever it is read.
        dropout, depth = Dropout(c.attention_dropout, places), c.head_width
        normed = x if self.is_first else _norm(c, "attention_norm")(x)
        fused = linear(3 * c.width, c.attention_bias, name="qkv")(normed)
        query, key, value = jnp.unstack(fused.reshape(*x.shape[:2], 3, c.heads, depth), axis=2)
        mixed = attend(turn(query), turn(key), value, how, dropout.draw(), depth**-0.5)
        x += dropout(linear(c.width, c.attention_bias, name="o")(mixed.reshape(x.shape)))

        drop = Dropout(c.feed_forward_dropout, places).draw()
        normed = _norm(c, "feed_forward_norm")(x)
        both = linear(2 * c.hidden_width, c.feed_forward_bias, name="wi")(normed)
        return x + linear(c.width, c.feed_forward_bias, name="wo")(
            *jnp.split(both, 2, axis=-1),
            before=lambda x, gate: drop(ACTIVATIONS[c.activation](x) * gate),
        )


class ModernBert(nn.Module):
    config: ModernBertConfig
    execution: Execution = Execution()

    @nn.compact
    def __call__(self, batch: Packed[Array]) -> Activations:
        c, segments = self.config, batch.input_segments
        positions = positions_in_segment(segments)
        places, repeat = self.execution.places(segments, positions), self.execution.repeat
        words = nn.Embed(c.vocabulary, c.width, name="words")
        x = words(unmarked(batch.inputs)).astype(self.execution.states)
        x = Dropout(c.embedding_dropout, places)(_norm(c, "embedding_norm")(x))

        masks = (Mask(segments, segments, window=window) for window in (None, c.local_span // 2))
        kinds = [
            (self.execution.prepare_mask(mask, c.heads), rotary.turn(positions, c.head_width))
            for mask, rotary in zip(masks, c.rotaries, strict=True)
        ]
        given, indices = (ByLayer(kinds, c.is_local), places), range(c.layers)
        layer = Layer(c, self.execution, parent=None)
        states = repeat(self, layer.clone(is_first=True), indices[:1], x, *given)
        states += repeat(self, layer, indices[1:], states[0], *given)
        states[-1] = x = _norm(c, "final_norm")(states[-1])
        layers = tuple(segment_mean(one, segments, batch.examples) for one in states)

        # One and the same head leads to the classes and to the vocabulary.
        dense = Linear(c.width, c.pooler_bias, name="pooler")
        norm = _norm(c, "pooler_norm")

        def head(x: Array) -> Array:
            return norm(ACTIVATIONS[c.pooler_activation](dense(x)))

        found = Activations(x, layers, head(Pooling(c.pooling)(x, segments, batch.examples)))
        if not batch.answers.size:
            return found
        x = head(marked_states(batch.inputs, x, batch.answers.shape[1]))
        output = words if c.tied_output else nn.Embed(c.vocabulary, c.width, name="output")
        bias = Offsets(c.vocabulary, name="output_bias")() if c.output_bias else None
        return found._replace(readout=Readout(x, output.embedding, bias, self.execution.dtype))


_MODULES = {
    "words": "embeddings.tok_embeddings",
    "embedding_norm": "embeddings.norm",
    "attention_norm": "attn_norm",
    "qkv": "attn.Wqkv",
    "o": "attn.Wo",
    "feed_forward_norm": "mlp_norm",
    "wi": "mlp.Wi",
    "wo": "mlp.Wo",
    "final_norm": "final_norm",
    "pooler": "head.dense",
    "pooler_norm": "head.norm",
    "output": "decoder",
    "output_bias": "decoder",
}


def _missing_weights(raw: Mapping[str, Any], _: family.Weights) -> dict[TreePath, np.ndarray]:
    """A bare encoder has no head."""
    width = ModernBertConfig.from_hugging_face(raw).width
    return {
        ("pooler", "kernel"): np.eye(width),
        ("pooler", "bias"): np.zeros(width),
        ("pooler_norm", "scale"): np.ones(width),
        ("pooler_norm", "bias"): np.zeros(width),
    }


def _work(config: ModernBertConfig, matrices: family.Weights) -> family.Work:
    layers = sum(size for path, size in matrices.items() if path[0] != "pooler")
    weights = layers, 0, config.width * (config.width + config.vocabulary)
    local = config.width * sum(config.is_local)
    whole = config.width * config.layers - local
    return family.Work(weights, (whole, 0), (local, config.local_span // 2))


def _vector(config: ModernBertConfig) -> dict[str, Any]:
    dense = {"dense": _MODULES["pooler"], "activation": config.pooler_activation}
    norm = {"norm": _MODULES["pooler_norm"], "epsilon": config.epsilon}
    return {"mode": config.pooling, **dense, **norm}


_OUTER = {name: _MODULES[name] for name in ("pooler", "pooler_norm")} | {"head": "classifier"}

FAMILY = family.Family(
    config=ModernBertConfig,
    network=ModernBert,
    presets=_PRESETS,
    tokenizer=TokenizerSpec("PreTrainedTokenizerFast", opens=True, closes=True),
    language_objective="masked tokens",
    work=_work,
    export=family.Export(
        peft_targets=(r".*Wqkv", r".*mlp\.Wo", r".*Wqkv"),
        encoder=TorchClass("ModernBertModel"),
        classifier=TorchClass("ModernBertForSequenceClassification", "model.", "SEQ_CLS", _OUTER),
        vector=_vector,
    ),
    tuning=lambda config, peft: {"model.peft": peft or "none", "train.batch_size": 32},
    hugging_face_name=family.named_by(_MODULES, "layers"),
    modern_name=lambda name: name.removeprefix("model."),
    missing_weights=_missing_weights,
    looped=slice(1, None),
)
