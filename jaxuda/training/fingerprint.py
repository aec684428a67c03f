"""Names a value by its content, alike in every process."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def fingerprint(*values: Any) -> str:
    """Leaves out the fields of a dataclass that are marked `compare=False`, or with the
    metadata `{"fingerprint": False}`.
    """
    return hashlib.sha256(json.dumps(_describe(values), sort_keys=True).encode()).hexdigest()[:20]


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _describe(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: getattr(value, f.name)
            for f in dataclasses.fields(value)
            if f.metadata.get("fingerprint", f.compare)
        }
        return [type(value).__name__, _describe(fields)]
    name = getattr(value, "__qualname__", "<unnamed>")
    if not callable(value) or "<" in name:
        raise TypeError(
            f"Cannot fingerprint {value!r}. A loss is a module-level function, and what it "
            "depends on goes in a frozen dataclass of options."
        )
    return f"{value.__module__}.{name}"
