"""The baseline that every method must beat: train on the source, and ignore the target."""

from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan


def source_only(task: Task) -> Plan:
    [result] = yield [task.supervised(task.config.method)]
    return task.trained(result)
