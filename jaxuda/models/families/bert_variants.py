"""RoBERTa, XLM-R, DistilBERT and MPNet: BERT's network, with small changes and other names."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from jaxuda.data.text.tokenizer import TokenizerSpec
from jaxuda.models.families import bert, family
from jaxuda.models.families.bert import LARGE, BertConfig
from jaxuda.models.families.family import TorchClass
from jaxuda.system.fingerprint import identity


@identity("RobertaConfig")
@dataclass(frozen=True)
class RobertaConfig(BertConfig):
    """Liu et al. 2019. Its positions count on from the padding token's id."""

    vocabulary: int = 50265

    marks_pairs: ClassVar[bool] = False
    language_activation: ClassVar[str | None] = "gelu"

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        found, first = super().from_hugging_face(raw), raw.get("pad_token_id", 1) + 1
        return dataclasses.replace(found, positions=found.positions - first, first_position=first)


@identity("XlmRobertaConfig")
@dataclass(frozen=True)
class XlmRobertaConfig(RobertaConfig):
    """Conneau et al. 2020. Only its tokenizer differs."""

    vocabulary: int = 30522


@identity("MpnetConfig")
@dataclass(frozen=True)
class MpnetConfig(RobertaConfig):
    """Song et al. 2020. It adds T5's bias by distance."""

    vocabulary: int = 30527
    token_types: int = 0
    buckets: int = 32

    keys: ClassVar[Mapping[str, str]] = {
        **{ours: theirs for ours, theirs in BertConfig.keys.items() if ours != "token_types"},
        "buckets": "relative_attention_num_buckets",
    }

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        return super().from_hugging_face({**raw, "pad_token_id": 1})  # As transformers fixes it.


@identity("DistilBertConfig")
@dataclass(frozen=True)
class DistilBertConfig(BertConfig):
    """Sanh et al. 2019. Its pooler is the first layer of transformers' classifier."""

    layers: int = 6
    token_types: int = 0

    marks_pairs: ClassVar[bool] = False
    drops_attention_output: ClassVar[bool] = False
    pooler_activation: ClassVar[str] = "relu"
    keys: ClassVar[Mapping[str, str]] = {
        "width": "dim",
        "hidden_width": "hidden_dim",
        "heads": "n_heads",
        "layers": "n_layers",
        "vocabulary": "vocab_size",
        "positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "tied_output": "tie_word_embeddings",
    }


_ROBERTA_MODULES = bert.MODULES | {
    "language_dense": "lm_head.dense",
    "language_norm": "lm_head.layer_norm",
    "output": "lm_head.decoder",
    "output_bias": "lm_head.decoder",
}
_MPNET_MODULES = _ROBERTA_MODULES | {
    **{name: f"attention.attn.{name}" for name in "qkvo"},
    "attention_norm": "attention.LayerNorm",
    "position_bias": "encoder.relative_attention_bias",
}
_DISTILBERT_MODULES = bert.MODULES | {
    **{name: f"attention.{name}_lin" for name in "qkv"},
    "o": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "wi": "ffn.lin1",
    "wo": "ffn.lin2",
    "feed_forward_norm": "output_layer_norm",
    "pooler": "pre_classifier",
    "language_dense": "vocab_transform",
    "language_norm": "vocab_layer_norm",
    "output": "vocab_projector",
    "output_bias": "vocab_projector",
}


def _like_roberta(
    config: type[RobertaConfig],
    stem: str,
    prefix: str,
    presets: Mapping[str, Mapping[str, Any]],
    modules: Mapping[str, str] = _ROBERTA_MODULES,
    peft_targets: tuple[str, str, str] = bert.FAMILY.export.peft_targets,
) -> family.Family:
    """The first layer of transformers' classifier does just what a pooler does."""
    outer = {"pooler": "classifier.dense", "head": "classifier.out_proj"}
    shared = {"epsilon": 1e-5, "first_position": 2}
    return bert.FAMILY._replace(
        config=config,
        presets={name: config(**{**shared, **shape}) for name, shape in presets.items()},
        tokenizer=TokenizerSpec(f"{stem}Tokenizer", opens=True, closes=True, separators=2),
        export=bert.FAMILY.export._replace(
            peft_targets=peft_targets,
            encoder=TorchClass(f"{stem}Model"),
            classifier=TorchClass(f"{stem}ForSequenceClassification", prefix, "SEQ_CLS", outer),
        ),
        hugging_face_name=family.named_by(modules, "encoder.layer"),
        modern_name=lambda name: bert.modern_name(name, prefix).replace(
            outer["pooler"], modules["pooler"]
        ),
    )


_BASE = {"token_types": 1, "language_head": True}
_XLM = _BASE | {"vocabulary": 250_002}

ROBERTA = _like_roberta(
    RobertaConfig,
    "Roberta",
    "roberta.",
    {"FacebookAI/roberta-base": _BASE, "FacebookAI/roberta-large": _BASE | LARGE},
)
XLM_ROBERTA = _like_roberta(
    XlmRobertaConfig,
    "XLMRoberta",
    "roberta.",
    {"FacebookAI/xlm-roberta-base": _XLM, "FacebookAI/xlm-roberta-large": _XLM | LARGE},
)
MPNET = _like_roberta(
    MpnetConfig,
    "MPNet",
    "mpnet.",
    {"sentence-transformers/all-mpnet-base-v2": {}},
    _MPNET_MODULES,
    (r".*attn\.[kv]", r".*\d\.output\.dense", r".*attn\.[qv]"),
)._replace(attention_bias=True)
DISTILBERT = bert.FAMILY._replace(
    config=DistilBertConfig,
    presets={"distilbert/distilbert-base-uncased": DistilBertConfig(language_head=True)},
    tokenizer=TokenizerSpec("DistilBertTokenizer", opens=True, closes=True),
    export=family.Export(
        peft_targets=(r".*[kv]_lin", r".*lin2", r".*[qv]_lin"),
        encoder=TorchClass("DistilBertModel"),
        classifier=TorchClass(
            "DistilBertForSequenceClassification",
            "distilbert.",
            "SEQ_CLS",
            {"pooler": "pre_classifier", "head": "classifier"},
        ),
        vector=lambda config: {"mode": "cls", "dense": "pre_classifier", "activation": "relu"},
    ),
    hugging_face_name=family.named_by(_DISTILBERT_MODULES, "transformer.layer"),
    modern_name=lambda name: bert.modern_name(name, "distilbert."),
)
