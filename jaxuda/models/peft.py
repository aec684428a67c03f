"""Trainable parameters that sit beside a frozen backbone, in a pytree of their own."""

from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

Params = dict[str, Any]

COLLECTION = "peft"
INPUT_SCALE = "input_scale"
OUTPUT_SCALE = "output_scale"

# Every network gives these names to its keys, values and feed-forward output.
_IA3 = {"k": OUTPUT_SCALE, "v": OUTPUT_SCALE, "wo": INPUT_SCALE}


def init_ia3(backbone: Params) -> Params:
    """IA3 (Liu et al. 2022): vectors of ones. `backbone` need only hold shapes."""
    vectors = {}
    for (*path, layer, leaf), kernel in flatten_dict(backbone).items():
        if leaf == "kernel" and (scale := _IA3.get(layer)):
            size = kernel.shape[0 if scale == INPUT_SCALE else 1]
            vectors[(*path, layer, scale)] = np.ones(size, np.float32)
    return unflatten_dict(vectors)
