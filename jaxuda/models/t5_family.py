"""How Hugging Face's T5 checkpoints map onto our network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxuda.data.unigram import load_unigram
from jaxuda.models.family import Family, TreePath
from jaxuda.models.prompt_model import PromptModel
from jaxuda.models.t5_config import T5Config

_SUBLAYERS = {
    "self_attention": "SelfAttention",
    "cross_attention": "EncDecAttention",
    "feed_forward": "DenseReluDense",
}


def hugging_face_name(path: TreePath) -> str:
    match path:
        case ("embed", _):
            return "shared.weight"
        case ("output", _):
            return "lm_head.weight"
        case (tower, "position_bias"):
            return f"{tower}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        case (tower, "final_norm", _):
            return f"{tower}.final_layer_norm.weight"
    tower, layer, sublayer, *inner, _ = path
    kind = sublayer.removesuffix("_norm")
    order = [name for name in _SUBLAYERS if tower == "decoder" or name != "cross_attention"]
    module = f"{_SUBLAYERS[kind]}.{inner[0]}" if inner else "layer_norm"
    return f"{tower}.block.{layer.removeprefix('layer_')}.layer.{order.index(kind)}.{module}.weight"


def _stand_ins(raw: Mapping[str, Any], found: Mapping[TreePath, Any]) -> dict[TreePath, np.ndarray]:
    """transformers 5 can tie a v1.1 model, and then saves the shared table alone."""
    if raw.get("tie_word_embeddings", True) and ("embed", "embedding") in found:
        return {("output", "embedding"): found["embed", "embedding"]}
    return {}


T5 = Family(
    T5Config.from_hugging_face, load_unigram, hugging_face_name, PromptModel, stand_ins=_stand_ins
)
