"""A method from the user's own file. docs/new-method.md describes what it may rely on."""

import inspect
from collections.abc import Callable
from pathlib import Path

from jaxuda.config.user_code import blaming, import_method
from jaxuda.errors import UsageError
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan, Result, Stage


def custom_method(file: str) -> Callable[[Task], Plan]:
    theirs = getattr(import_method(file), "plan", None)
    if not inspect.isgeneratorfunction(theirs):
        raise UsageError(f"{file} must define plan(task), a generator that yields lists of stages.")

    def plan(task: Task) -> Plan:
        running, results = theirs(task), None
        while True:
            with blaming(Path(file).expanduser()):
                try:
                    stages = running.send(results)
                except StopIteration as end:
                    if not isinstance(end.value, Result):
                        raise UsageError("plan must return the result of a stage.") from None
                    return task.trained(end.value)
                _check(stages)
            results = yield stages

    return plan


def _check(stages: object) -> None:
    if not isinstance(stages, list) or not all(isinstance(stage, Stage) for stage in stages):
        raise UsageError("plan must yield a list of stages, as in: yield [task.stage(...)]")
    if any("<" in getattr(stage.loss, "__qualname__", "<") for stage in stages):
        raise UsageError(
            "A loss must be a function at the top of the file. Give it its numbers as options."
        )
