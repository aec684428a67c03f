"""Keeps compiled programs on disk, so that only the first run of a shape waits for XLA."""

import contextlib
import os

import jax
from jax.experimental.compilation_cache import compilation_cache

from jaxuda.system import hosts
from jaxuda.system.storage import cache_folder


def enable_compile_cache() -> None:
    """A folder that the user has given to JAX is left as it is."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    if hosts.several() and jax.default_backend() == "gpu":
        # Only the first host writes. If it alone then found a program, the others would wait
        # for ever for its share of the autotuning.
        return
    folder = cache_folder() / "xla"
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):  # On a GPU, XLA's own failure to write there is fatal.
        compilation_cache.set_cache_dir(str(folder))
        # JAX decides at its first compilation whether there is a cache.
        compilation_cache.reset_cache()
