"""Pretrained models beside a run's own, each found and set up once for all of a sweep's runs."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from jaxuda.config.freeze import freeze
from jaxuda.config.layers import override
from jaxuda.config.schema import Config, ModelConfig, PromptConfig
from jaxuda.data.text.codecs import Codec
from jaxuda.models.assembly import build_classifier, build_frozen_states
from jaxuda.models.backbone import Backbone, backbone_key
from jaxuda.models.classifiers import Model

# The `model` keys that say how to compute. The others describe one checkpoint.
_HANDED_ON = "peft", "dtype", "attention", "remat", "scan"


class SetUp(NamedTuple):
    backbone: Backbone  # With no weights.
    model: Model
    codec: Codec


def config_for(name: str, config: Config, keys: Mapping[str, Any]) -> Config:
    handed_on = {key: getattr(config.model, key) for key in _HANDED_ON}
    usual = dataclasses.replace(config, model=ModelConfig(**handed_on), prompt=PromptConfig())
    return freeze(override(usual, {"model.name": name, **keys}))


class OtherModels:
    def __init__(
        self,
        find_backbone: Callable[[ModelConfig], Backbone],
        emits_sentinels: Callable[[Backbone], bool],
        platform: str,
    ) -> None:
        self.emits_sentinels = emits_sentinels
        self.platform = platform
        self._find_backbone = find_backbone
        self._backbones: dict[Hashable, Backbone] = {}
        self._set_up: dict[Hashable, SetUp] = {}

    def classifier(self, config: Config, labels: tuple[str, ...], pairs: bool) -> SetUp:
        key = config.model, repr(config.prompt), config.data.max_length, pairs, labels
        if key not in self._set_up:
            backbone = self._backbone(config.model)
            model, codec = build_classifier(backbone, config, labels, pairs, self.platform)
            self._set_up[key] = SetUp(backbone, model, codec)
        return self._set_up[key]

    def frozen_states(self, config: Config, pairs: bool) -> SetUp:
        key = config.model, config.prompt.chat, config.data.max_length, pairs
        if key not in self._set_up:
            backbone = self._backbone(config.model)
            model, codec = build_frozen_states(backbone, config, pairs, self.platform)
            self._set_up[key] = SetUp(backbone, model, codec)
        return self._set_up[key]

    def _backbone(self, options: ModelConfig) -> Backbone:
        key = backbone_key(options)
        if key not in self._backbones:
            self._backbones[key] = self._find_backbone(options)
        return self._backbones[key]
