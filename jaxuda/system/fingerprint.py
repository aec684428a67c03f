"""Names a value by its content and its declared identity, alike in every process and release."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

# The metadata of a dataclass's field that decides no result.
NO_EFFECT = {"fingerprint": False}


def identity(name: str, version: int = 1) -> Callable[[T], T]:
    """Declares what a loss or a dataclass is called in fingerprints, wherever its code moves.

    Never change a name: those of 0.1.0 are the Python names that it hashed. Raise the version when
    the same stage would give another result. Stored stages that used it then train again.
    """

    def declare(value: T) -> T:
        value.__identity__ = name + f" v{version}" * (version > 1)  # type: ignore[attr-defined]
        return value

    return declare


def added_field(default: Any, released: Any) -> Any:
    """A field that 0.1.0 lacked. At `released`, which behaves as 0.1.0 did, it is left out."""
    return dataclasses.field(default=default, metadata={"released": released})


def fingerprint(*values: Any) -> str:
    """Leaves out the fields of a dataclass that are marked `compare=False` or `NO_EFFECT`."""
    return hashlib.sha256(json.dumps(_describe(values), sort_keys=True).encode()).hexdigest()[:20]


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
        fields = {f.name: getattr(value, f.name) for f in _deciding_fields(value)}
        return [getattr(value, "__identity__", type(value).__name__), _describe(fields)]
    name = getattr(value, "__qualname__", "<unnamed>")
    if not callable(value) or "<" in name:
        raise TypeError(
            f"Cannot fingerprint {value!r}. A loss is a module-level function, and what it "
            "depends on goes in a frozen dataclass of options."
        )
    # A user's loss declares nothing. Its module is named by the checksum of its file.
    return getattr(value, "__identity__", f"{value.__module__}.{name}")


def _deciding_fields(value: Any) -> list[dataclasses.Field[Any]]:
    return [
        f
        for f in dataclasses.fields(value)
        if f.metadata.get("fingerprint", f.compare)
        and not ("released" in f.metadata and getattr(value, f.name) == f.metadata["released"])
    ]
