"""A pretrained network in memory: its tokenizer, its model and its frozen weights."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError, unknown
from jaxuda.models.bert_family import BERT
from jaxuda.models.gpt2_family import GPT2
from jaxuda.models.head_model import HeadModel
from jaxuda.models.hub import Pretrained
from jaxuda.models.layers import ACTIVATIONS
from jaxuda.models.networks import weight_shapes
from jaxuda.models.peft import Params
from jaxuda.models.prompt_model import PromptModel
from jaxuda.models.t5_family import T5
from jaxuda.models.weight_files import read_tensors
from jaxuda.storage import read_json

Model = PromptModel | HeadModel

FAMILIES = {"t5": T5, "gpt2": GPT2, "bert": BERT}


@dataclass(frozen=True, eq=False)
class Backbone:
    name: str
    revision: str
    tokenizer: Tokenizer
    model: Model
    frozen: Params


def load_backbone(
    pretrained: Pretrained,
    dtype: str = "float32",
    dropout: float | None = None,
    sharding: jax.sharding.Sharding | None = None,
    weight_dtype: str | None = None,
) -> Backbone:
    """The model computes in `dtype`. Weights that will be trained need a finer `weight_dtype`."""
    family, raw = FAMILIES[pretrained.family], read_json(pretrained.folder / "config.json")
    config = family.read_config(raw)
    if config.activation not in ACTIVATIONS:
        raise unknown(f"activation in {pretrained.name}:", config.activation, ACTIVATIONS)
    if dropout is not None:
        config = config.with_dropout(dropout)
    tokenizer = family.read_tokenizer(pretrained.folder)
    if tokenizer.size > config.vocabulary:
        raise UsageError(
            f"The tokenizer of {pretrained.name} has {tokenizer.size} tokens, but its model has "
            f"only {config.vocabulary}. They do not belong together."
        )

    def place(tensor: np.ndarray) -> jax.Array:
        return jax.device_put(
            np.ascontiguousarray(tensor, jnp.dtype(weight_dtype or dtype)), sharding
        )

    shapes = flatten_dict(weight_shapes(config))
    paths = {family.hugging_face_name(path): path for path in shapes}
    weights = {}
    for name, tensor in read_tensors(pretrained.weight_files):
        # Checkpoints also hold other heads and copies of the embedding; t5-small, an unused bias.
        if (path := paths.get(family.modern_name(name))) is None:
            continue
        if path[-1] == "kernel" and family.transposed:
            tensor = tensor.T
        if tensor.shape != shapes[path].shape:
            raise UsageError(f"In {pretrained.name}, the shape of {name} contradicts config.json.")
        weights[path] = place(tensor)

    stand_ins = family.stand_ins(raw, weights)
    for name, path in paths.items():
        if path not in weights:
            if path not in stand_ins:
                raise UsageError(f"The weights of {pretrained.name} lack {name}.")
            weights[path] = place(stand_ins[path])
    model = family.model(config, dtype)
    return Backbone(pretrained.name, pretrained.revision, tokenizer, model, unflatten_dict(weights))
