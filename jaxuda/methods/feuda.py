"""FEUDA (Uppaal, Li and Hu 2024): model the language of both domains, and classify the source."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from jaxuda.methods.ramps import RAMPS
from jaxuda.methods.task import Task
from jaxuda.system.fingerprint import identity
from jaxuda.training.stage import Batches, Forward, Plan, Result, Scalar, Steps, Trained


def feuda(task: Task) -> Plan:
    return task.trained((yield from both_phases(task)))


def both_phases(task: Task) -> Steps[Result]:
    """Section 4: one phase after the other."""
    [adapted] = yield [task.supervised("feuda_language", task.language())]
    [result] = yield [task.supervised("feuda_classification", start=adapted)]
    return result


@identity("Joint")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Joint:
    ramp: str = field(metadata={"static": True})


@identity("jaxuda.methods.udalm.mixed_loss")
def mixed_loss(
    model: Forward, batches: Batches, weight: float | Scalar, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """λ * classification + (1 - λ) * language modelling."""
    labelled, language = (jnp.mean(model(batches[name]).nll) for name in ("source", "language"))
    terms = {"classification": labelled, "language": language}
    return weight * labelled + (1 - weight) * language, terms


@identity("jaxuda.methods.feuda.joint_loss")
def joint_loss(
    model: Forward, batches: Batches, options: Joint, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """Appendix B: the mixed loss, with the λ of its ramp."""
    return mixed_loss(model, batches, RAMPS[options.ramp](progress), progress)


def feuda_joint(task: Task) -> Plan:
    """Appendix B: both tasks in one phase."""
    streams = {"source": task.labelled(), "language": task.language()}
    options = Joint(task.config.feuda_joint.ramp)
    [result] = yield [task.stage("feuda_joint", joint_loss, streams, options=options)]
    return task.trained(result)


def task_vectors(task: Task) -> Plan:
    """θ = θ_classify(source) + g * (θ_language(target) - θ_language(source)), from one start."""
    results = yield [
        task.supervised("task_vectors_classification"),
        task.supervised("task_vectors_target", task.language(task.target_texts)),
        task.supervised("task_vectors_source", task.language(task.source_texts)),
    ]
    scale = task.config.task_vectors.scale
    params = jax.tree.map(
        lambda classify, target, source: classify + scale * (target - source),
        *(result.params for result in results),
    )
    return Trained(task.model, params, stage="")
