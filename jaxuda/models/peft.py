"""Trainable parameters that sit beside a frozen backbone, in a pytree of their own."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

Params = dict[str, Any]

COLLECTION = "peft"
INPUT_SCALE = "input_scale"
OUTPUT_SCALE = "output_scale"


def init_ia3(backbone: Params, targets: Mapping[str, str]) -> Params:
    """IA3 (Liu et al. 2022): a vector of ones for each `Linear` that `targets` names.

    `backbone` need only hold shapes. `targets` gives INPUT_SCALE or OUTPUT_SCALE for a name.
    """
    vectors = {}
    for (*path, layer, _), kernel in flatten_dict(backbone).items():
        if scale := targets.get(layer):
            size = kernel.shape[0 if scale == INPUT_SCALE else 1]
            vectors[(*path, layer, scale)] = np.ones(size, np.float32)
    return unflatten_dict(vectors)
