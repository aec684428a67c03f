"""What it takes to load one family of networks from Hugging Face's files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxuda.models.peft import Params

TreePath = tuple[str, ...]


class Family(NamedTuple):
    read_config: Callable[[Mapping[str, Any]], Any]
    read_tokenizer: Callable[[Path], Any]
    weight_shapes: Callable[[Any], Params]
    # The name that transformers gives the weight at a path of our tree.
    hugging_face_name: Callable[[TreePath], str]
    # That name, for a tensor's name in a file, which may be of an older style.
    modern_name: Callable[[str], str]
    # Weights that a sound checkpoint may lack, given its raw config and those that it has.
    stand_ins: Callable[[Mapping[str, Any], Mapping[TreePath, Any]], dict[TreePath, np.ndarray]]
    model: Callable[..., Any]
