"""Tunes the memory allocators. Importing the library leaves them alone."""

import contextlib
import ctypes
import gc
import os
import platform
import subprocess
import threading
from collections.abc import Iterator, Mapping

from jaxuda.system.platforms import may_have_an_accelerator

GPU_MEMORY_SHARE = 0.92  # Of a large card, that the command lets JAX take.
_JAX_MEMORY_SHARE = 0.75  # Its own default.
_LEFT_FREE = 3 * 1024  # MiB. CUDA, its libraries and command buffers live outside JAX's pool.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # From malloc.h.
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1, _ARENA_MAX: 1}
# Where glibc's own thresholds settle in a program that frees large arrays.
_USUAL = {_MMAP_MAX: 65_536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
_SHARE_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_MALLOC_VARIABLES = ("MALLOC_MMAP_MAX_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_")

_COUNTING = threading.Lock()
_keepers = 0


def tune_allocators() -> None:
    """For the command, before JAX starts."""
    if not any(name in os.environ for name in _SHARE_VARIABLES):
        os.environ[_SHARE_VARIABLES[0]] = f"{_gpu_memory_share():.2f}"
    keep_freed_memory()


def _gpu_memory_share() -> float:
    if not may_have_an_accelerator():
        return GPU_MEMORY_SHARE
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        smallest = min(map(int, subprocess.check_output(query, text=True, timeout=10).split()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return _JAX_MEMORY_SHARE
    return max(min(1 - _LEFT_FREE / smallest, GPU_MEMORY_SHARE), _JAX_MEMORY_SHARE)


def keep_freed_memory() -> None:
    """On a CPU, XLA frees its scratch buffer after each step, and would fault it in again."""
    global _keepers
    with _COUNTING:
        _keepers += 1
        _set_malloc(_KEEPING)
    if not may_have_an_accelerator():
        import jax

        # Steps then run in the calling thread, and each gets the last one's buffer. Dispatched
        # ahead, they leave up to three in the heap. It has no effect once JAX has started.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """For a call from a user's program, which then returns freed memory as before."""
    global _keepers
    keep_freed_memory()
    try:
        yield
    finally:
        with _COUNTING:
            _keepers -= 1
            if not _keepers:
                _set_malloc(_USUAL)


def _set_malloc(options: Mapping[int, int]) -> None:
    """Not beside an accelerator, where one arena would make the feed's threads queue."""
    is_users_own = any(name in os.environ for name in _MALLOC_VARIABLES)
    if platform.libc_ver()[0] == "glibc" and not (is_users_own or may_have_an_accelerator()):
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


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
