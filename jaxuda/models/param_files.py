"""Trainable parameters on disk: one safetensors file, keyed by each leaf's path."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxuda.errors import UsageError
from jaxuda.models.peft import Params
from jaxuda.storage import write_whole


def save_params(path: Path, params: Params) -> None:
    flat = {name: np.ascontiguousarray(x) for name, x in flatten_dict(params, sep="/").items()}
    write_whole(path, safetensors.numpy.save(flat))


def load_params(path: Path) -> Params:
    try:
        return unflatten_dict(safetensors.numpy.load(path.read_bytes()), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise UsageError(f"Cannot read the parameters in {path}: {error}") from error
