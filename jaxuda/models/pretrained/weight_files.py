"""Weights on disk: each of Hugging Face's formats, and our own trained parameters."""

import contextlib
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxuda.errors import UsageError
from jaxuda.models.peft import Params
from jaxuda.system.storage import write_whole

Tensors = Iterator[tuple[str, np.ndarray]]


def read_tensors(files: Iterable[Path], wanted: Container[str]) -> Tensors:
    """One tensor at a time, so that the host never holds more than a file."""
    for path in files:
        with _reading(path):
            if path.suffix == ".safetensors":
                with safetensors.safe_open(path, framework="numpy") as file:
                    names = file.keys()
                    yield from ((name, file.get_tensor(name)) for name in names if name in wanted)
            else:
                yield from (pair for pair in _WHOLE_READERS[path.suffix](path) if pair[0] in wanted)


def read_shapes(files: Iterable[Path]) -> dict[str, tuple[int, ...]]:
    """Of every tensor. Only a msgpack file is read whole for them."""
    shapes: dict[str, tuple[int, ...]] = {}
    for path in files:
        with _reading(path):
            if path.suffix == ".safetensors":
                with safetensors.safe_open(path, framework="numpy") as file:
                    names = file.keys()
                    shapes |= {name: tuple(file.get_slice(name).get_shape()) for name in names}
            elif path.suffix == ".bin":
                shapes |= {name: tuple(x.shape) for name, x in _torch_load(path, "meta").items()}
            else:
                shapes |= {name: x.shape for name, x in _msgpack(path)}
    return shapes


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Three libraries, with no common base for a damaged file.
        raise UsageError(f"Cannot read the weights in {path}: {error!r}") from error


def _msgpack(path: Path) -> Tensors:
    tree = serialization.msgpack_restore(path.read_bytes())
    for (*module, leaf), tensor in flatten_dict(tree).items():
        name = ".".join([*module, "bias" if leaf == "bias" else "weight"])
        yield name, tensor.T if leaf == "kernel" else tensor


def _torch_load(path: Path, device: str) -> dict[str, Any]:
    import torch

    return torch.load(path, map_location=device, weights_only=True)


def _pytorch(path: Path) -> Tensors:
    import torch

    for name, tensor in _torch_load(path, "cpu").items():
        if tensor.dtype == torch.bfloat16:  # NumPy has no such type of its own.
            yield name, tensor.view(torch.int16).numpy().view(jnp.bfloat16)
        else:
            yield name, tensor.detach().numpy()


_WHOLE_READERS: dict[str, Callable[[Path], Tensors]] = {".msgpack": _msgpack, ".bin": _pytorch}


def save_params(path: Path, params: Params) -> dict[str, int]:
    """Gives the file's CRC-32, by its name."""
    flat = {name: np.ascontiguousarray(x) for name, x in flatten_dict(params, sep="/").items()}
    write_whole(path, content := safetensors.numpy.save(flat))
    return {path.name: zlib.crc32(content)}


def load_params(path: Path) -> Params:
    try:
        return unflatten_dict(safetensors.numpy.load(path.read_bytes()), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise UsageError(f"Cannot read the parameters in {path}: {error}") from error
