"""Keeps the host's memory from growing with the number of stages."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Compiling leaves gigabytes of small holes in glibc's heap, too small for a step's buffers."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
