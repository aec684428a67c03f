"""What `adapt` assumes for a method, where the plain defaults would not suit it."""

from typing import Any

from jaxuda.config.checking import flatten, override

# CEPC's settings, at a size for a CPU.
_ENCODER = {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "model.peft": "none",
    "model.head": "tanh",
    "data.max_length": 160,
    "train.steps": 100,
    "train.batch_size": 32,
    "train.warmup": 0.0,
    "train.balance_classes": True,
}
_BY_METHOD = dict.fromkeys(("cepc", "jan", "m3sda", "mdda"), _ENCODER)


def with_presets(settings: Any) -> dict[str, Any]:
    return override(_BY_METHOD.get(str(flatten(settings).get("method")), {}), settings)
