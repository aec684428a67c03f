"""The defaults of `adapt`: its methods' settings, and the models and budgets of `auto`."""

from collections.abc import Collection
from typing import Any, NamedTuple

from jaxuda.config.freeze import flatten, swept_keys
from jaxuda.config.schema import Config
from jaxuda.methods import entry_of, presets

ENCODER, MULTILINGUAL, PROMPTED = "encoder", "multilingual", "prompted"

_SMALL = {
    ENCODER: "sentence-transformers/all-MiniLM-L6-v2",
    MULTILINGUAL: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    PROMPTED: "google/flan-t5-small",
}
_LARGE = _SMALL | {
    ENCODER: "sentence-transformers/all-mpnet-base-v2",
    PROMPTED: "google/flan-t5-base",
}
TEACHERS = {
    ENCODER: ("sentence-transformers/all-mpnet-base-v2", "google/flan-t5-base"),
    MULTILINGUAL: (
        "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
        "FacebookAI/xlm-roberta-base",
    ),
}
ENGLISH_WORDS = 0.6  # The least share of known words. English has about 0.9, and French 0.4.


class Budget(NamedTuple):
    backbones: dict[str, str]
    most_steps: int
    most_encoder_steps: int
    max_length: int


CPU, ACCELERATOR = Budget(_SMALL, 100, 150, 160), Budget(_LARGE, 1000, 1000, 256)

_EPOCHS, _FEWEST_STEPS, _DRAWS_A_CLASS = 3, 40, 160
# For every backbone, beside what its family says.
AUTO_TUNING = {"train.warmup": 0.1, "train.balance_classes": True}


def steps_for(rows: int, classes: int, batch_size: int, most: int) -> int:
    """Three epochs of the source, up to the `most` steps. Many classes stretch that."""
    most = max(most, classes * _DRAWS_A_CLASS // batch_size)
    return min(max(_FEWEST_STEPS, _EPOCHS * rows // batch_size), most)


def adapts_defaults(config: Config, given: Collection[str]) -> dict[str, Any]:
    """One method of a sweep sets the defaults of all, so that they compare like with like."""
    defaults: dict[str, Any] = {"method": "auto", "model.dtype": "auto"}
    method = config.method if "method" in given else defaults["method"]
    varied = [variant.get("method", method) for variant in config.sweep.variants.values()]
    for name in [*config.sweep.methods, *varied] or [method]:
        defaults |= entry_of(str(name)).presets

    keys, swept = (
        defaults | {k: x for k, x in flatten(config).items() if k in given},
        swept_keys(config),
    )
    model_keys = "model.name", "model.peft"
    if "model.name" in defaults and all(
        keys[key] == presets.ENCODER[key] and key not in swept for key in model_keys
    ):
        defaults |= presets.ENCODERS_OWN_SCHEDULE
    replaced = presets.replaced_by({*given, *swept})
    return {key: value for key, value in defaults.items() if key not in replaced}
