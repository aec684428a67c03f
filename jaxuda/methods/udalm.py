"""UDALM (Karouzos et al. 2021): model the target's language, then classify beside that."""

from jaxuda.methods.feuda import mixed_loss
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan

# Beside a target of a million texts, the labels would otherwise count for nothing.
_LEAST_WEIGHT = 0.1


def udalm(task: Task) -> Plan:
    language = task.language(task.target_texts)
    [adapted] = yield [task.supervised("udalm_language", language)]
    rows = len(task.source.texts)
    share = max(rows / (rows + len(task.target_texts)), _LEAST_WEIGHT)
    streams = {"source": task.labelled(), "language": language}
    weight = task.config.udalm.weight or share
    [result] = yield [task.stage("udalm_mixed", mixed_loss, streams, options=weight, start=adapted)]
    return task.trained(result)
