"""Task arithmetic (Ilharco et al. 2023): move a classifier by the difference between domains."""

import jax

from jaxuda.methods.language import language_modelling
from jaxuda.methods.source_only import classification
from jaxuda.methods.task import Task
from jaxuda.training.stage import Plan, Trained


def task_vectors(task: Task) -> Plan:
    """θ = θ_classify(source) + g * (θ_language(target) - θ_language(source)), from one start."""
    results = yield [
        classification(task, "task_vectors_classification"),
        language_modelling(task, "task_vectors_target", task.target_texts),
        language_modelling(task, "task_vectors_source", task.source_texts),
    ]
    scale = task.config.task_vectors.scale
    params = jax.tree.map(
        lambda classify, target, source: classify + scale * (target - source),
        *(result.params for result in results),
    )
    return Trained(task.model, params)
