"""Tunes the memory allocators. Importing the library leaves them alone."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import platform
from collections.abc import Iterator

# The share of a card that the command lets JAX take. CUDA and NCCL need some of the rest.
GPU_MEMORY_SHARE = 0.92
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From malloc.h.
_PLUGINS = ("jax_cuda13_plugin", "jax_cuda12_plugin", "libtpu")
_SHARE_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


def tune_allocators() -> None:
    """Before JAX starts."""
    if not any(name in os.environ for name in _SHARE_VARIABLES):  # JAX would take only 75%.
        os.environ[_SHARE_VARIABLES[0]] = str(GPU_MEMORY_SHARE)
    if not _may_have_an_accelerator():  # There, one arena would make the feed's threads queue.
        keep_freed_memory()


def _may_have_an_accelerator() -> bool:
    return os.environ.get("JAX_PLATFORMS") != "cpu" and any(map(importlib.util.find_spec, _PLUGINS))


def keep_freed_memory() -> None:
    """On a CPU, XLA frees its scratch buffer after each step, and would fault it in again."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_MAX, 0)
    mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    mallopt(_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Compiling leaves gigabytes of small holes in glibc's heap, too small for a step's buffers."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """For imports and reading. Python would walk their objects again and again, and free none."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
