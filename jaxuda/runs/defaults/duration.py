"""About how long a run of `auto` will take on this machine."""

import logging
import math
from collections.abc import Sequence

import jax
from jax.sharding import Mesh

from jaxuda.data.domains import Text, pool
from jaxuda.methods import entry_of
from jaxuda.methods.auto import PROBE_ROWS, has_probe, propagates, sample_for
from jaxuda.methods.task import Task
from jaxuda.runs.plan import RunPlan
from jaxuda.training.costs import FlopCounter, forward_flops, matrix_product_flops

logger = logging.getLogger(__name__)

# Of the matrix product's rate, as measured on a CPU.
_EFFICIENCY = {"float32": 0.55, "bfloat16": 0.4}
_OVERHEAD = 15  # Seconds a stage, to compile and to save.
_SAMPLED_TEXTS = 500


def log_expected_time(plans: Sequence[RunPlan], mesh: Mesh) -> None:
    """Of a lone run of `auto` that has all of its work to do."""
    if len(plans) != 1 or plans[0].run.config.start_from:
        return
    method = entry_of(plans[0].run.config.method)
    if method.chooses_settings and method.fine_tunes:
        minutes = math.ceil(_expected_seconds(plans[0], mesh) / 60)
        logger.info("From start to finish, auto should take about %d min.", minutes)


def _expected_seconds(planned: RunPlan, mesh: Mesh) -> float:
    """From the useful FLOPs, and the speed of a matrix product just now."""
    task, device = planned.tasks[0], jax.local_devices()[0]
    config = task.config.self_training
    rounds = 0 if propagates(task) else config.rounds
    scored = 1 + rounds + config.after_feuda
    stages = scored + config.after_feuda
    sample = map(task.codec.unlabelled, sample_for(task).texts.values())
    whole = stages - rounds / 2  # In stages of `train.steps`.
    if planned.problem.target_labels:
        labelled = task.config.target_labels
        whole += (1 + labelled.folds) * labelled.steps / task.schedule().steps
    flops = whole * FlopCounter()(task.supervised(""))
    if has_probe(task):
        scored += 1
        flops += _predicting(task, task.source.texts[:PROBE_ROWS])
    flops += scored * sum(sum(forward_flops(task.model.config, examples)) for examples in sample)
    flops += _predicting(task, planned.problem.target_test.texts)
    flops += _predicting(task, pool(task.held_out).texts)
    # A process's CPU devices share its cores.
    units = jax.process_count() if device.platform == "cpu" else mesh.size
    rate = _EFFICIENCY[task.model.dtype] * units * matrix_product_flops(device, task.model.dtype)
    return len(planned.tasks) * (flops / rate + stages * _OVERHEAD)


def _predicting(task: Task, texts: tuple[Text, ...]) -> float:
    some = texts[:: max(1, len(texts) // _SAMPLED_TEXTS)]
    flops = sum(forward_flops(task.model.config, task.codec.unlabelled(some))) if some else 0.0
    return flops * len(texts) / max(1, len(some))
