"""What `adapt` assumes for a method, where the plain defaults would not suit it."""

from typing import Any

from jaxuda.config.checking import freeze, override

# CEPC's settings, at a size for a CPU.
_ENCODER = {
    "model.name": "sentence-transformers/all-MiniLM-L6-v2",
    "model.peft": "none",
    "model.classifier": "head",
    "model.head": "tanh",
    "data.max_length": 160,
    "train.steps": 100,
    "train.batch_size": 32,
    "train.warmup": 0.0,
    "train.balance_classes": True,
}
_ENCODER_METHODS = {"cepc", "jan", "m3sda", "mdda"}


def with_presets(settings: Any) -> dict[str, Any]:
    """One such method in a sweep sets the defaults of all, so that they compare like with like."""
    config = freeze(settings)
    wanted = _ENCODER_METHODS.intersection(config.sweep.methods or [config.method])
    return override(_ENCODER if wanted else {}, settings)
