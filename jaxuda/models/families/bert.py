"""BERT (Devlin et al. 2019) on packed rows. bert_variants.py has those that differ a little."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxuda.data.batches.examples import PAIR_START
from jaxuda.data.batches.packing import Packed
from jaxuda.data.text.tokenizer import TokenizerSpec
from jaxuda.errors import UsageError
from jaxuda.losses.sequence import segment_mean
from jaxuda.models.attention import Mask, PreparedMask, attend
from jaxuda.models.dropout import Dropout, Places
from jaxuda.models.families import family
from jaxuda.models.families.family import Activations, NetworkConfig, TorchClass, TreePath
from jaxuda.models.layer_norm import LayerNorm
from jaxuda.models.layer_stack import Execution
from jaxuda.models.layers import ACTIVATIONS, Linear, Offsets, States
from jaxuda.models.positions import positions_in_segment, relative_bias
from jaxuda.models.vocabulary import Readout, marked_states, unmarked
from jaxuda.system.fingerprint import NO_EFFECT, identity


@identity("BertConfig")
@dataclass(frozen=True)
class BertConfig(NetworkConfig):
    """The defaults are bert-base's."""

    width: int = 768
    hidden_width: int = 3072
    heads: int = 12
    layers: int = 12
    vocabulary: int = 30522
    positions: int = 512
    token_types: int = 2
    activation: str = "gelu"
    epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1
    first_position: int = 0  # The row of a text's first token.
    buckets: int = 0  # Of a bias by distance, as in T5.
    language_head: bool = family.language_head(False)
    tied_output: bool = field(default=True, metadata=NO_EFFECT)

    marks_pairs: ClassVar[bool] = True  # Whether a pair's second text has the second token type.
    drops_attention_output: ClassVar[bool] = True
    pooler_activation: ClassVar[str] = "tanh"
    language_activation: ClassVar[str | None] = None  # If it is not that of the layers.
    keys: ClassVar[Mapping[str, str]] = {
        **family.USUAL_KEYS,
        "token_types": "type_vocab_size",
        "activation": "hidden_act",
        "epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
    }

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        if raw.get("position_embedding_type", "absolute") != "absolute" or raw.get("is_decoder"):
            raise UsageError("Only an encoder with absolute positions can be used.")
        return cls(**family.given_fields(raw, cls.keys))


LARGE: dict[str, Any] = {"width": 1024, "hidden_width": 4096, "heads": 16, "layers": 24}
_PRESETS = {
    "google-bert/bert-base-uncased": BertConfig(language_head=True),
    "google-bert/bert-large-uncased": BertConfig(**LARGE, language_head=True),
    "sentence-transformers/all-MiniLM-L6-v2": BertConfig(width=384, hidden_width=1536, layers=6),
}


class Layer(nn.Module):
    config: BertConfig
    execution: Execution
    examples: int

    @nn.compact
    def __call__(
        self, x: States, how: PreparedMask, places: Places, openers: Array | None = None
    ) -> States | tuple[States, Array]:
        """All states, and any at `openers` alone, which past the attention cost far less."""
        c, affine = self.config, self.execution.affine
        dropout, depth = Dropout(c.dropout, places), c.head_width
        query, key, value = (
            affine(c.width, name=name)(x).reshape(*x.shape[:2], c.heads, depth) for name in "qkv"
        )
        drop = Dropout(c.attention_dropout, places).draw()
        mixed = attend(query, key, value, how, drop, depth**-0.5).reshape(x.shape)

        o, wo = affine(c.width, name="o"), affine(c.width, name="wo")
        wi = self.execution.linear(c.hidden_width, use_bias=True, adds_bias=False, name="wi")
        norms = [LayerNorm(c.epsilon, name=f"{n}_norm") for n in ("attention", "feed_forward")]

        def activate(hidden: Array, bias: Array) -> Array:
            return ACTIVATIONS[c.activation](hidden + bias)

        def finish(x: Array, mixed: Array, dropout: Dropout) -> Array:
            x = norms[0](x + (dropout(o(mixed)) if c.drops_attention_output else o(mixed)))
            hidden, bias = wi(x), wi.variables["params"]["bias"].astype(x.dtype)
            return norms[1](x + dropout(wo(hidden, bias, before=activate)))

        states = finish(x, mixed, dropout)
        if openers is None:
            return states
        x, mixed = (segment_mean(one, openers, self.examples).astype(x.dtype) for one in (x, mixed))
        # An example's number is its place, whatever its row.
        return states, finish(x, mixed, Dropout(c.dropout))


class Bert(nn.Module):
    config: BertConfig
    execution: Execution = Execution()

    @nn.compact
    def __call__(self, batch: Packed[Array]) -> Activations:
        c, segments = self.config, batch.input_segments
        positions = positions_in_segment(segments)
        places, repeat = self.execution.places(segments, positions), self.execution.repeat
        words = nn.Embed(c.vocabulary, c.width, name="words")
        by_position = nn.Embed(c.first_position + c.positions, c.width, name="positions")
        x = words(unmarked(batch.inputs)) + by_position(c.first_position + positions)
        if c.token_types:
            x += self._token_types(batch, positions)
        x = x.astype(self.execution.states)
        x = Dropout(c.dropout, places)(LayerNorm(c.epsilon, name="embedding_norm")(x))

        mask = Mask(segments, segments)
        if c.buckets:
            table = nn.Embed(c.buckets, c.heads, name="position_bias").embedding
            # transformers takes these two numbers, whatever the config says.
            mask = mask._replace(bias=relative_bias(table, x.shape[1], 32, 128, causal=False))
        how = self.execution.prepare_mask(mask, c.heads)
        layer, indices = Layer(c, self.execution, batch.examples, parent=None), range(c.layers)
        states = [x, *repeat(self, layer, indices[:-1], x, how, places)]
        openers = jnp.where(positions == 0, segments, 0)
        [(x, first)] = repeat(self, layer, indices[-1:], states[-1], how, places, openers)
        layers = [segment_mean(one, segments, batch.examples) for one in (*states[1:], x)]
        pooled = Linear(c.width, use_bias=True, name="pooler")(jnp.asarray(first, jnp.float32))
        found = Activations(x, tuple(layers), ACTIVATIONS[c.pooler_activation](pooled))
        if not batch.answers.size:
            return found

        x = marked_states(batch.inputs, x, batch.answers.shape[1])
        x = self.execution.affine(c.width, name="language_dense")(x)
        x = ACTIVATIONS[c.language_activation or c.activation](x)
        x = LayerNorm(c.epsilon, name="language_norm")(x)
        output = words if c.tied_output else nn.Embed(c.vocabulary, c.width, name="output")
        bias = Offsets(c.vocabulary, name="output_bias")()
        return found._replace(readout=Readout(x, output.embedding, bias, self.execution.dtype))

    def _token_types(self, batch: Packed[Array], positions: Array) -> Array:
        c = self.config
        types = nn.Embed(c.token_types, c.width, name="token_types").embedding
        if not (PAIR_START in batch.values and c.token_types > 1 and c.marks_pairs):
            return types[0]
        is_second = positions >= jnp.asarray(batch.values[PAIR_START])[batch.input_segments - 1]
        return jnp.where(is_second[..., None], types[1], types[0])


MODULES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "q": "attention.self.query",
    "k": "attention.self.key",
    "v": "attention.self.value",
    "o": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "wi": "intermediate.dense",
    "wo": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
    "pooler": "pooler.dense",
    "language_dense": "cls.predictions.transform.dense",
    "language_norm": "cls.predictions.transform.LayerNorm",
    "output": "cls.predictions.decoder",
    "output_bias": "cls.predictions.decoder",
}
hugging_face_name = family.named_by(MODULES, "encoder.layer")


def modern_name(name: str, prefix: str = "bert.") -> str:
    name = name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias")
    # The output's bias has two names, and a file may have either.
    return re.sub(r"^(cls\.predictions|lm_head)\.bias", r"\1.decoder.bias", name)


def _missing_weights(raw: Mapping[str, Any], found: family.Weights) -> dict[TreePath, np.ndarray]:
    """Masked-language and tagging checkpoints have no pooler. The identity keeps [CLS] as it is."""
    width = raw.get("hidden_size") or raw.get("dim") or BertConfig.width
    return {("pooler", "kernel"): np.eye(width), ("pooler", "bias"): np.zeros(width)}


def _work(config: BertConfig, matrices: family.Weights) -> family.Work:
    layers = sum(size for path, size in matrices.items() if path[0].startswith("layer_"))
    answer = config.width * (config.width + config.vocabulary)
    return family.Work((layers, 0, answer), (config.width * config.layers, 0))


def _tuning(config: BertConfig, peft: str | None) -> dict[str, Any]:
    keys = {"model.peft": peft or "none", "train.batch_size": 32}
    # A MiniLM, of width 384, bears four times the learning rate of a bert-base.
    is_narrow = keys["model.peft"] == "none" and config.width <= 384
    return keys | {"train.learning_rate": 2e-4} if is_narrow else keys


FAMILY = family.Family(
    config=BertConfig,
    network=Bert,
    presets=_PRESETS,
    tokenizer=TokenizerSpec("BertTokenizer", opens=True, closes=True),
    language_objective="masked tokens",
    work=_work,
    export=family.Export(
        peft_targets=(r".*(key|value)", r".*\d\.output\.dense", r".*(query|value)"),
        encoder=TorchClass("BertModel"),
        classifier=TorchClass(
            "BertForSequenceClassification", "bert.", "SEQ_CLS", {"head": "classifier"}
        ),
        vector=lambda config: {"mode": "pooler"},
    ),
    tuning=_tuning,
    hugging_face_name=hugging_face_name,
    modern_name=modern_name,
    missing_weights=_missing_weights,
    looped=slice(-1),  # The last also runs on each text's first token alone.
)
