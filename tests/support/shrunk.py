"""Python, but with every preset model shrunk to a tiny size.

python -m tests.support.shrunk (-m MODULE | FILE) ARGUMENTS...
"""

import dataclasses
import runpy
import sys

from jaxuda.models.backbone import PRESETS


def with_layers(shape, count):
    depths = (field.name for field in dataclasses.fields(shape) if field.name.endswith("layers"))
    return dataclasses.replace(shape, **dict.fromkeys(depths, count))


def tiny_presets():
    def shrunk(shape):
        sizes = {"width": 16, "hidden_width": 24, "heads": 2, "vocabulary": 600}
        sizes |= {"key_heads": 1} if hasattr(shape, "key_heads") else {}
        return dataclasses.replace(with_layers(shape, 1), **sizes)

    return [(name, shrunk(shape)) for name, shape in PRESETS.items()]


if __name__ == "__main__":
    PRESETS.update(tiny_presets())
    is_module = sys.argv[1] == "-m"
    del sys.argv[: 1 + is_module]
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
