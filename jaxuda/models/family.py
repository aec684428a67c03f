"""What it takes to load one family of networks from Hugging Face's files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TreePath = tuple[str, ...]


class Family(NamedTuple):
    read_config: Callable[[Mapping[str, Any]], Any]
    read_tokenizer: Callable[[Path], Any]
    # The name that transformers gives the weight at a path of our tree.
    hugging_face_name: Callable[[TreePath], str]
    model: Callable[..., Any]
    # That name, for a tensor's name in a file, which may be of an older style.
    modern_name: Callable[[str], str] = str
    # Weights that a sound checkpoint may lack, given its raw config and those that it has.
    stand_ins: Callable[[Mapping[str, Any], Mapping[TreePath, Any]], dict[TreePath, np.ndarray]] = (
        lambda raw, found: {}
    )
    transposed: bool = True  # Whether the files hold a kernel as (outputs, inputs).
