"""The adaptation methods. Each asks the engine for stages, and runs no loop of its own."""

from collections.abc import Callable

from jaxuda.methods.feuda import feuda
from jaxuda.methods.source_only import source_only
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan

METHODS: dict[str, Callable[[Task], Plan]] = {"source_only": source_only, "feuda": feuda}
