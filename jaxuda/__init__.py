"""Unsupervised domain adaptation for text classification, in JAX.

The public interface is the names in `__all__`, here and in `jaxuda.losses` and `jaxuda.parts`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxuda.version import __version__ as __version__

if TYPE_CHECKING:
    from jaxuda.api import adapt, audit, load, run, sample
    from jaxuda.config.files import get_config
    from jaxuda.errors import DivergedError, UsageError
    from jaxuda.estimator import AdaptiveClassifier
    from jaxuda.trained.classifier import Classifier

__all__ = [
    "AdaptiveClassifier",
    "Classifier",
    "DivergedError",
    "UsageError",
    "adapt",
    "audit",
    "get_config",
    "load",
    "run",
    "sample",
]

# Imported on first use, so that `--help` does not wait for JAX.
_HOMES = {
    "AdaptiveClassifier": "estimator",
    "Classifier": "trained.classifier",
    "DivergedError": "errors",
    "UsageError": "errors",
    "adapt": "api",
    "audit": "api",
    "get_config": "config.files",
    "load": "api",
    "run": "api",
    "sample": "api",
}


def __getattr__(name: str) -> Any:
    if name in ("losses", "parts"):
        return import_module(f"jaxuda.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxuda' has no attribute {name!r}")
    return getattr(import_module(f"jaxuda.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
