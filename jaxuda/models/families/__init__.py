"""The model families. Each is a `Family` in a file here, and one line below."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxuda.models.families.family import Family, NetworkConfig

# By the `model_type` of a config.json. Named, so that reading this needs no JAX.
FAMILIES = {
    "t5": "t5:FAMILY",
    "gpt2": "gpt2:FAMILY",
    "bert": "bert:FAMILY",
    "roberta": "bert_variants:ROBERTA",
    "xlm-roberta": "bert_variants:XLM_ROBERTA",
    "distilbert": "bert_variants:DISTILBERT",
    "mpnet": "bert_variants:MPNET",
    "modernbert": "modernbert:FAMILY",
    "llama": "llama:LLAMA",
    "mistral": "llama:MISTRAL",
    "qwen2": "llama:QWEN2",
    "qwen3": "llama:QWEN3",
}


def find_family(model_type: str) -> "Family":
    return pkgutil.resolve_name(f"{__name__}.{FAMILIES[model_type]}")


def family_of(config: "NetworkConfig") -> "Family":
    return next(one for one in map(find_family, FAMILIES) if type(config) is one.config)
