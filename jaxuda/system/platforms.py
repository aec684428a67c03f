"""What can be known of JAX's devices before it starts on them."""

import functools
import importlib.util

_PLUGINS = ("jax_cuda13_plugin", "jax_cuda12_plugin", "libtpu")


def may_have_an_accelerator() -> bool:
    """Whether JAX has a plugin for one, and has not been told to take the CPU."""
    import jax  # Late, so that --help answers at once.

    return jax.config.values["jax_platforms"] != "cpu" and _has_plugin()


@functools.cache
def _has_plugin() -> bool:
    return any(importlib.util.find_spec(name) for name in _PLUGINS)
