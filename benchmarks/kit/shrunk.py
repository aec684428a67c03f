"""Python, but with every preset model shrunk to a tiny size.

python -m benchmarks.kit.shrunk (-m MODULE | FILE) ARGUMENTS...
"""

import dataclasses
import runpy
import sys
from typing import Any

from jaxuda.models.backbone import PRESETS


def with_layers(shape: Any, count: int) -> Any:
    depths = (field.name for field in dataclasses.fields(shape) if field.name.endswith("layers"))
    return dataclasses.replace(shape, **dict.fromkeys(depths, count))


def tiny_presets() -> list[tuple[str, Any]]:
    def shrunk(shape: Any) -> Any:
        sizes = {"width": 16, "hidden_width": 24, "heads": 2, "vocabulary": 600}
        sizes |= {"key_heads": 1} if hasattr(shape, "key_heads") else {}
        return dataclasses.replace(with_layers(shape, 1), **sizes)

    return [(name, shrunk(shape)) for name, shape in PRESETS.items()]


if __name__ == "__main__":
    PRESETS.update(tiny_presets())
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    if is_module:  # As `__main__` itself, where a new process finds its functions.
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
