"""UDALM (Karouzos et al. 2021): model the target's language, then classify beside that."""

import jax.numpy as jnp

from jaxuda.methods.feuda import language_modelling, language_stream
from jaxuda.methods.task import Task
from jaxuda.system.fingerprint import identity
from jaxuda.training.stage import Batches, Forward, Plan, Scalar

# Beside a target of a million texts, the labels would otherwise count for nothing.
_LEAST_WEIGHT = 0.1


@identity("jaxuda.methods.udalm.mixed_loss")
def mixed_loss(
    model: Forward, batches: Batches, weight: float, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """λ * classification of the source + (1 - λ) * language modelling of the target."""
    labelled, language = (jnp.mean(model(batches[name]).nll) for name in ("source", "language"))
    terms = {"classification": labelled, "language": language}
    return weight * labelled + (1 - weight) * language, terms


def udalm(task: Task) -> Plan:
    [adapted] = yield [language_modelling(task, "udalm_language", task.target_texts)]
    rows = sum(map(len, task.sources))
    share = max(rows / (rows + len(task.target_texts)), _LEAST_WEIGHT)
    streams = {"source": task.labelled(), "language": language_stream(task, task.target_texts)}
    weight = task.config.udalm.weight or share
    [result] = yield [task.stage("udalm_mixed", mixed_loss, streams, options=weight, start=adapted)]
    return task.trained(result)
