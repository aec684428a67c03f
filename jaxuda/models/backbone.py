"""A pretrained T5 in memory: its tokenizer, its network and its frozen weights."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxuda.data.tokenizer import Tokenizer, load_tokenizer
from jaxuda.errors import UsageError, unknown
from jaxuda.models import t5
from jaxuda.models.hub import Pretrained
from jaxuda.models.peft import Params
from jaxuda.models.prompt_model import PromptModel
from jaxuda.models.t5_config import T5Config
from jaxuda.models.weight_files import read_tensors
from jaxuda.storage import read_json

_SUBLAYERS = {
    "self_attention": "SelfAttention",
    "cross_attention": "EncDecAttention",
    "feed_forward": "DenseReluDense",
}


@dataclass(frozen=True, eq=False)
class Backbone:
    name: str
    revision: str
    tokenizer: Tokenizer
    model: PromptModel
    frozen: Params


def load_backbone(
    pretrained: Pretrained,
    dtype: str = "float32",
    dropout: float | None = None,
    sharding: jax.sharding.Sharding | None = None,
) -> Backbone:
    raw = read_json(pretrained.folder / "config.json")
    config = T5Config.from_hugging_face(raw)
    if config.activation not in t5.ACTIVATIONS:
        raise unknown(f"activation in {pretrained.name}:", config.activation, t5.ACTIVATIONS)
    if dropout is not None:
        config = dataclasses.replace(config, dropout=dropout)
    tokenizer = load_tokenizer(pretrained.folder)
    if tokenizer.size > config.vocabulary:
        raise UsageError(
            f"The tokenizer of {pretrained.name} has {tokenizer.size} tokens, but its model has "
            f"only {config.vocabulary}. They do not belong together."
        )
    weights = _read_weights(pretrained, config, jnp.dtype(dtype), sharding)
    if raw.get("tie_word_embeddings", True) and not config.tied_output:
        # transformers 5 can tie a v1.1 model, and then saves the shared table alone.
        weights.setdefault(("output", "embedding"), weights.get(("embed", "embedding")))
    for path in flatten_dict(t5.weight_shapes(config)):
        if weights.get(path) is None:
            raise UsageError(
                f"The weights of {pretrained.name} lack {hugging_face_name(path)}. A whole "
                "encoder-decoder model is needed."
            )
    model = PromptModel(config, dtype)
    return Backbone(pretrained.name, pretrained.revision, tokenizer, model, unflatten_dict(weights))


def _read_weights(
    pretrained: Pretrained,
    config: T5Config,
    dtype: np.dtype,
    sharding: jax.sharding.Sharding | None,
) -> dict[tuple[str, ...], jax.Array | None]:
    shapes = flatten_dict(t5.weight_shapes(config))
    paths = {hugging_face_name(path): path for path in shapes}
    weights: dict[tuple[str, ...], jax.Array | None] = {}
    for name, tensor in read_tensors(pretrained.weight_files):
        # Checkpoints also hold copies of the embedding, and t5-small an unused bias.
        if (path := paths.get(name)) is None:
            continue
        if path[-1] == "kernel":
            tensor = tensor.T
        if tensor.shape != shapes[path].shape:
            raise UsageError(f"In {pretrained.name}, the shape of {name} contradicts config.json.")
        weights[path] = jax.device_put(np.ascontiguousarray(tensor, dtype), sharding)
    return weights


def hugging_face_name(path: tuple[str, ...]) -> str:
    """The name that transformers gives the weight at this path of our tree."""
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
