"""A pretrained network: its shapes, its tokenizer and its weights in memory."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxuda.config.schema import ModelConfig
from jaxuda.data.text.tokenizer import Tokenizer, approximate_tokenizer
from jaxuda.errors import UsageError
from jaxuda.models.classifiers import HeadModel, Model, PromptModel, weight_shapes
from jaxuda.models.families import FAMILIES, family_of, find_family
from jaxuda.models.families.family import NetworkConfig
from jaxuda.models.layer_stack import stack_layers
from jaxuda.models.peft import Params
from jaxuda.models.pooling import POOLER
from jaxuda.models.pretrained.checkpoint import (
    EarlierHead,
    Place,
    read_config,
    read_earlier_head,
    read_weights,
)
from jaxuda.models.pretrained.embedder import Embedder, read_embedder
from jaxuda.models.pretrained.hub import MODULES, Pretrained

# The shape of each model that can be sized with no download.
PRESETS = {name: shape for one in FAMILIES for name, shape in find_family(one).presets.items()}


@dataclass(frozen=True, eq=False)
class Backbone:
    name: str
    revision: str
    tokenizer: Tokenizer
    model: Model
    frozen: Params  # In an abstract backbone, only their shapes.
    embedder: Embedder | None = None
    earlier_head: EarlierHead | None = None
    warnings: tuple[str, ...] = ()


def load_backbone(pretrained: Pretrained, options: ModelConfig | None = None) -> Backbone:
    return with_weights(abstract_backbone(pretrained, options or ModelConfig()), pretrained)


def abstract_backbone(
    pretrained: Pretrained,
    options: ModelConfig,
    platform: str = "cpu",
    vocabulary_only: bool = False,
) -> Backbone:
    """All but the weights: enough to check a config and to plan its stages."""
    config = read_config(pretrained)
    tokenizer = pretrained.tokenizer(vocabulary_only)
    if tokenizer.size > config.vocabulary:
        raise UsageError(
            f"The tokenizer of {pretrained.name} has {tokenizer.size} tokens, but its model has "
            f"only {config.vocabulary}. They do not belong together."
        )
    model, shapes = _model_and_shapes(config, options, platform)
    embedder = None if options.pooling == POOLER else read_embedder(pretrained, tokenizer)
    backbone = Backbone(pretrained.name, pretrained.revision, tokenizer, model, shapes, embedder)
    head, warnings = read_earlier_head(pretrained, config), tuple(_warnings(pretrained, options))
    return dataclasses.replace(backbone, earlier_head=head, warnings=warnings)


def _warnings(files: Pretrained, options: ModelConfig) -> Iterator[str]:
    if "AutoModel" in str(files.config.get("auto_map")):
        yield (
            f"{files.name} has code of its own, which is not run. It is read as a plain "
            f"{files.model_type} model, and may compute something else than its authors meant."
        )
    if not (files.is_whole or options.pooling == POOLER or (files.root / MODULES).exists()):
        yield (
            f"The Hub could not be asked for the other files of {files.name}, so any pooling of "
            "its own is missed. Run once with a network, or set model.pooling=pooler."
        )


def preset_backbone(options: ModelConfig, texts: Iterable[str], platform: str) -> Backbone:
    """With none of the model's files. Its tokenizer is an approximate one, made for `texts`."""
    config = PRESETS[options.name]
    parts = _model_and_shapes(config, options, platform)
    tokenizer = approximate_tokenizer(family_of(config).tokenizer, texts, config.vocabulary)
    return Backbone(options.name, options.name, tokenizer, *parts)


def backbone_key(options: ModelConfig) -> tuple[object, ...]:
    """Configs that agree in this share one backbone."""
    form = options.dtype, _weight_dtype(options), options.scan, options.peft == "none"
    files = options.name, options.revision, options.pooling == POOLER
    return *files, options.dropout, *form


def scans(options: ModelConfig, platform: str) -> bool:
    """The TPU compiler needs minutes for each layer that is written out."""
    return platform == "tpu" if options.scan is None else options.scan


def _weight_dtype(options: ModelConfig) -> str:
    return "float32" if options.peft == "none" else options.dtype


def _model_and_shapes(
    config: NetworkConfig, options: ModelConfig, platform: str
) -> tuple[Model, Params]:
    if options.dropout is not None:
        config = config.with_dropout(options.dropout)
    dtype = _weight_dtype(options)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, dtype), weight_shapes(config))
    if scans(options, platform) and options.peft != "none":
        shapes = _stacked(shapes, config, lambda *x: x[0].update(shape=(len(x), *x[0].shape)))
    kind = PromptModel if family_of(config).answers_prompts and config.language_head else HeadModel
    return kind(config, options.dtype, float32_states=platform == "cpu"), shapes


def _stacked(weights: Params, config: NetworkConfig, stack: Callable[..., Any]) -> Params:
    return stack_layers(weights, stack, family_of(config).looped)


def with_random_weights(backbone: Backbone, place: Place = jax.device_put) -> Backbone:
    """Fills an abstract backbone for timing. They are small enough to keep every state finite."""
    rng, weights = np.random.default_rng(0), {}
    for path, leaf in flatten_dict(backbone.frozen).items():
        noise = (rng.random(leaf.shape, np.float32) - 0.5) / np.float32(leaf.shape[-1] ** 0.5)
        weights[path] = place((noise + (path[-1] == "scale")).astype(leaf.dtype))
    return dataclasses.replace(backbone, frozen=unflatten_dict(weights))


def with_weights(backbone: Backbone, files: Pretrained, place: Place = jax.device_put) -> Backbone:
    """Fills an abstract backbone. Each tensor goes through `place` before the next is read."""
    config, dtype = backbone.model.config, jax.tree.leaves(backbone.frozen)[0].dtype

    def stack(*layers: jax.Array) -> jax.Array:
        stacked = place(jax.numpy.stack(layers)).block_until_ready()
        for layer in layers:  # At once, so that the device never holds the model twice.
            layer.delete()
        return stacked

    frozen = read_weights(files, config, dtype, place)
    if flatten_dict(backbone.frozen).keys() != flatten_dict(frozen).keys():
        frozen = _stacked(frozen, config, stack)
    return dataclasses.replace(backbone, frozen=frozen)
