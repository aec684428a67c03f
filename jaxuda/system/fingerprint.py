"""Names a value by its content and its declared identity, alike in every process."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from jaxuda.config.migration import former_descriptions

T = TypeVar("T")

# The metadata of a dataclass's field that decides no result.
NO_EFFECT = {"fingerprint": False}


def identity(name: str, version: int = 1) -> Callable[[T], T]:
    """Declares what a loss or a dataclass is called in fingerprints, wherever its code moves.

    Never change a name. Raise the version when the same stage would give another result: stored
    stages that used it then train again. A new field needs a line in config/migration.py.
    """

    def declare(value: T) -> T:
        value.__identity__ = f"{name} v{version}" if version > 1 else name  # type: ignore[attr-defined]
        return value

    return declare


def fingerprint(*values: Any) -> str:
    """Leaves out the fields of a dataclass that are marked `compare=False` or `NO_EFFECT`."""
    return _digest(_describe(values))


def former_fingerprints(*values: Any) -> list[str]:
    """Those under which an earlier release would have stored the same values."""
    return [_digest(one) for one in former_descriptions(_describe(values))]


def _digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:20]


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "__array__"):
        value = np.asarray(value)
        return [
            value.dtype.name,
            value.shape,
            hashlib.sha256(np.ravel(value).view(np.uint8).data).hexdigest(),
        ]
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _describe(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        deciding = (
            f for f in dataclasses.fields(value) if f.metadata.get("fingerprint", f.compare)
        )
        fields = {f.name: getattr(value, f.name) for f in deciding}
        return [getattr(value, "__identity__", type(value).__name__), _describe(fields)]
    name = getattr(value, "__qualname__", "<unnamed>")
    if not callable(value) or "<" in name:
        raise TypeError(
            f"Cannot fingerprint {value!r}. A loss is a module-level function, and what it "
            "depends on goes in a frozen dataclass of options."
        )
    # A user's loss declares nothing. Its module is named by the checksum of its file.
    return getattr(value, "__identity__", f"{value.__module__}.{name}")
