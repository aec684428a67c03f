"""Our parameters under the names, and in the layouts, of transformers and peft."""

from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from jaxuda.models import peft
from jaxuda.models.backbone import FAMILIES, Model
from jaxuda.models.head_model import ENCODERS, HEADS, HeadModel
from jaxuda.models.peft import Params

Tensors = dict[str, np.ndarray]

_PEFT_PREFIX = "base_model.model."
_SUFFIXES = {
    peft.INPUT_SCALE: "ia3_l",
    peft.OUTPUT_SCALE: "ia3_l",
    peft.LORA_DOWN: "lora_A.weight",
    peft.LORA_UP: "lora_B.weight",
}
# Patterns for the modules whose output IA3 scales, whose input it scales, and that LoRA tunes.
_TARGETS = {
    "t5": (r".*\.[kv]", r".*\.wo", r".*\.[qv]"),
    "gpt2": (r".*c_attn", r".*mlp\.c_proj", r".*c_attn"),
    "bert": (r".*(key|value)", r".*\d\.output\.dense", r".*(query|value)"),
}


class Host(NamedTuple):
    """The transformers class that takes the weights."""

    name: str
    prefix: str = ""  # Of the backbone's weights within it.
    task: str | None = None  # peft's name for it.


_CLASSIFYING = Host("BertForSequenceClassification", "bert.", "SEQ_CLS")
_ANSWERING = {
    "t5": Host("T5ForConditionalGeneration", task="SEQ_2_SEQ_LM"),
    "gpt2": Host("GPT2LMHeadModel", "transformer.", "CAUSAL_LM"),
}
_ENCODING = {"t5": Host("T5EncoderModel"), "gpt2": Host("GPT2Model"), "bert": Host("BertModel")}


def host_for(family: str, model: Model) -> Host:
    if not isinstance(model, HeadModel):
        return _ANSWERING[family]
    return _CLASSIFYING if (family, model.head) == ("bert", "linear") else _ENCODING[family]


def convert(
    family: str, model: Model, params: Params, pooler: Params | None
) -> tuple[Tensors, Tensors]:
    """The model's or its adapter's tensors, and those of a head that its host has no place for.

    A BERT's `pooler` goes with an adapter, since its checkpoint may have none.
    """
    host, names = host_for(family, model), FAMILIES[family]
    head: Tensors = {}
    if isinstance(model, HeadModel):
        for layer, weights in params[HEADS]["0"].items():
            head |= {f"{layer}.weight": weights["kernel"].T, f"{layer}.bias": weights["bias"]}
        params = ({"pooler": pooler} if pooler else {}) | params[ENCODERS]["0"]
    tensors = {}
    for path, value in flatten_dict(params).items():
        name, leaf = host.prefix + names.hugging_face_name(path), path[-1]
        if leaf in _SUFFIXES:
            name, value = name.removesuffix("weight") + _SUFFIXES[leaf], _as_peft(path, value)
        tensors[name] = value.T if leaf == "kernel" and names.transposed else value
    if host is _CLASSIFYING:
        tensors |= {name.replace("layer_0", "classifier"): value for name, value in head.items()}
        head = {}
    prefix = "" if model.peft == "none" else _PEFT_PREFIX
    return {prefix + name: value for name, value in tensors.items()}, head


def adapter_config(family: str, model: Model, base: str, revision: str | None) -> dict[str, Any]:
    outputs, inputs, lora = _TARGETS[family]
    host = host_for(family, model)
    whole = ["pooler"] * (family == "bert") + ["classifier"] * (host is _CLASSIFYING)
    config = {
        "base_model_name_or_path": base,
        "revision": revision,
        "task_type": host.task,
        "inference_mode": True,
        "fan_in_fan_out": family == "gpt2",
        "modules_to_save": whole or None,
    }
    if model.peft == "ia3":
        targets = {"target_modules": f"{outputs}|{inputs}", "feedforward_modules": inputs}
        return config | {"peft_type": "IA3", **targets}
    size = {"r": model.lora_rank, "lora_alpha": model.lora_alpha, "lora_dropout": 0.0}
    return config | {"peft_type": "LORA", "target_modules": lora, **size}


def _as_peft(path: tuple[str, ...], value: np.ndarray) -> np.ndarray:
    if path[-1] == peft.INPUT_SCALE:
        return value[None]
    if path[-1] == peft.OUTPUT_SCALE:  # On a fused projection, peft scales the queries too.
        return np.r_[np.ones(len(value) // 2 * (path[-2] == "qkv")), value][:, None]
    return value.T
