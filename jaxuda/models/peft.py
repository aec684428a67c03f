"""What is trained: a pytree of its own, laid out like the frozen backbone's.

Every network gives its projections the same names, so one table serves them all.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

Params = dict[str, Any]

COLLECTION = "peft"
INPUT_SCALE, OUTPUT_SCALE = "input_scale", "output_scale"
LORA_DOWN, LORA_UP = "lora_down", "lora_up"
ADAPTER = ("adapter_down", "adapter_down_bias", "adapter_up", "adapter_up_bias")
_ADDED = {INPUT_SCALE, OUTPUT_SCALE, LORA_DOWN, LORA_UP, *ADAPTER}

_ADAPTER_REDUCTION = 32


def _ia3(module: str, weights: Params, rank: int, rng: np.random.Generator) -> Params:
    """IA3 (Liu et al. 2022): ones that scale keys, values and the feed-forward's hidden state."""
    if module == "wo":
        return {INPUT_SCALE: np.ones(weights["kernel"].shape[0])}
    if module in ("k", "v"):
        return {OUTPUT_SCALE: np.ones(weights["kernel"].shape[1])}
    if module == "qkv":  # The first third is the queries.
        return {OUTPUT_SCALE: np.ones(weights["kernel"].shape[1] * 2 // 3)}
    return {}


def _lora(module: str, weights: Params, rank: int, rng: np.random.Generator) -> Params:
    """LoRA (Hu et al. 2022) on queries and values, or on their fused projection, as in peft."""
    if module not in ("q", "v", "qkv"):
        return {}
    inputs, outputs = weights["kernel"].shape
    down = rng.uniform(-(inputs**-0.5), inputs**-0.5, (inputs, rank))
    return {LORA_DOWN: down, LORA_UP: np.zeros((rank, outputs))}


def _adapter(module: str, weights: Params, rank: int, rng: np.random.Generator) -> Params:
    """A bottleneck (Houlsby et al. 2019) after each feed-forward, and the layer norms' scales."""
    if module.endswith("norm"):
        return {"scale": weights["scale"]}
    if module != "wo":
        return {}
    width = weights["kernel"].shape[1]
    narrow = max(1, width // _ADAPTER_REDUCTION)
    down, up = (rng.normal(0, 0.02, shape) for shape in ((width, narrow), (narrow, width)))
    return dict(zip(ADAPTER, (down, np.zeros(narrow), up, np.zeros(width)), strict=True))


def _everything(module: str, weights: Params, rank: int, rng: np.random.Generator) -> Params:
    return weights


_KINDS: dict[str, Callable[[str, Params, int, np.random.Generator], Params]] = {
    "ia3": _ia3,
    "lora": _lora,
    "adapter": _adapter,
    "none": _everything,
}


def init_params(kind: str, backbone: Params, seed: int = 0, rank: int = 8) -> Params:
    """The float32 parameters that `kind` trains, at their first values."""
    modules: dict[tuple[str, ...], Params] = {}
    for (*module, leaf), weight in sorted(flatten_dict(backbone).items()):
        modules.setdefault(tuple(module), {})[leaf] = weight
    rng = np.random.default_rng([seed, 1])  # The heads draw from the bare seed.
    return unflatten_dict(
        {
            (*module, leaf): value.astype(np.float32)
            for module, weights in modules.items()
            for leaf, value in _KINDS[kind](module[-1], weights, rank, rng).items()
        }
    )


def variables(frozen: Params, params: Params, lora_scale: float) -> dict[str, Params]:
    """For `Module.apply`. A trained weight replaces the frozen one of its name."""
    weights, added = flatten_dict(frozen), {}
    for path, value in flatten_dict(params).items():
        if path[-1] in _ADDED:
            added[path] = value * lora_scale if path[-1] == LORA_UP else value
        else:
            weights[path] = value
    return {"params": unflatten_dict(weights), COLLECTION: unflatten_dict(added)}
