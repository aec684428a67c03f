"""How Hugging Face's BERT checkpoints map onto our network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxuda.data.wordpiece import load_wordpiece
from jaxuda.models.bert_config import BertConfig
from jaxuda.models.family import Family, TreePath
from jaxuda.models.head_model import HeadModel

_MODULES = {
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
}


def hugging_face_name(path: TreePath) -> str:
    *layer, module, leaf = path
    prefix = f"encoder.{layer[0].replace('_', '.')}." if layer else ""
    return f"{prefix}{_MODULES[module]}.{'bias' if leaf == 'bias' else 'weight'}"


def _modern_name(name: str) -> str:
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")


def _stand_ins(raw: Mapping[str, Any], _: Mapping[TreePath, Any]) -> dict[TreePath, np.ndarray]:
    """Masked-language and tagging checkpoints have no pooler. The identity keeps [CLS] as it is."""
    width = BertConfig.from_hugging_face(raw).width
    return {("pooler", "kernel"): np.eye(width), ("pooler", "bias"): np.zeros(width)}


BERT = Family(
    BertConfig.from_hugging_face,
    load_wordpiece,
    hugging_face_name,
    HeadModel,
    _modern_name,
    _stand_ins,
)
