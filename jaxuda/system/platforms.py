"""What can be known and set of JAX's devices before it starts on them."""

import functools
import importlib.util
import logging

logger = logging.getLogger(__name__)

_PLUGINS = ("jax_cuda13_plugin", "jax_cuda12_plugin", "libtpu")


def may_have_an_accelerator() -> bool:
    """Whether JAX has a plugin for one, and has not been told to take the CPU."""
    import jax  # Late, so that --help answers at once.

    return jax.config.values["jax_platforms"] != "cpu" and _has_plugin()


def split_cpu(workers: int | None) -> None:
    """Into so many devices, which train a stack's runs side by side."""
    import jax

    if workers and not may_have_an_accelerator():
        try:
            jax.config.update("jax_num_cpu_devices", workers)
        except RuntimeError:
            logger.warning("mesh.workers has no effect, as JAX has started in this process.")


@functools.cache
def _has_plugin() -> bool:
    return any(importlib.util.find_spec(name) for name in _PLUGINS)
