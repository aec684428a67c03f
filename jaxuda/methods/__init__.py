"""The adaptation methods. Each asks the engine for stages, and runs no loop of its own."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxuda.config.freeze import is_method_file
from jaxuda.config.schema import Config
from jaxuda.data.problem import LabelledRow
from jaxuda.errors import UsageError, unknown
from jaxuda.methods import (
    alignment,
    auto,
    dann,
    feuda,
    linear_probe,
    m3sda,
    mdda,
    source_only,
    source_vote,
    udalm,
)
from jaxuda.methods.cepc import plan as cepc_plan
from jaxuda.methods.custom import custom_method, dry_run_plan
from jaxuda.methods.language import lacks_language
from jaxuda.methods.self_training import plan as self_training_plan
from jaxuda.methods.target_labels.plan import with_target_labels
from jaxuda.methods.task import Task
from jaxuda.models.classifiers import HeadModel, Model
from jaxuda.training.stage import Plan


def lacks_head(model: Model) -> str:
    is_head = isinstance(model, HeadModel)
    return (
        "" if is_head else "a head classifier: an encoder, or any model with model.classifier=head"
    )


class Method(NamedTuple):
    plan: Callable[[Task], Plan]
    lacks: Callable[[Model], str] = lambda model: ""  # What it needs, if a model will not do.
    compares_batches: bool = False
    several_sources: bool = False
    # For a dry run, if the size of its later stages depends on the results of earlier ones.
    costliest: Callable[[Task], Plan] | None = None
    takes_labels: bool = True  # Of the target. No method for several sources does.


METHODS = {
    "source_only": Method(source_only.source_only),
    "feuda": Method(feuda.feuda, lacks_language),
    "feuda_joint": Method(feuda.feuda_joint, lacks_language),
    "task_vectors": Method(feuda.task_vectors, lacks_language),
    "udalm": Method(udalm.udalm, lacks_language),
    "mmd": Method(alignment.mmd, compares_batches=True),
    "coral": Method(alignment.coral, compares_batches=True),
    "jan": Method(alignment.jan, compares_batches=True),
    "wasserstein": Method(alignment.wasserstein, compares_batches=True),
    "dann": Method(dann.dann),
    "m3sda": Method(m3sda.m3sda, lacks_head, compares_batches=True, several_sources=True),
    "mdda": Method(mdda.mdda, lacks_head, several_sources=True),
    "source_vote": Method(source_vote.source_vote, lacks_head, several_sources=True),
    "cepc": Method(
        cepc_plan.cepc,
        lacks_head,
        compares_batches=True,
        several_sources=True,
        costliest=cepc_plan.costliest_cepc,
    ),
    "self_training": Method(self_training_plan.self_training),
    "linear_probe": Method(linear_probe.linear_probe, lacks_head),
    "auto": Method(auto.auto),
    # The upper bounds differ from source-only in their data: see runs/upper_bounds.py.
    "source_target": Method(source_only.source_only, takes_labels=False),
    "oracle": Method(source_only.source_only, takes_labels=False),
}


def find_method(name: str) -> Method:
    if is_method_file(name):
        return Method(custom_method(name), costliest=dry_run_plan, takes_labels=False)
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def check_model(config: Config, model: Model) -> None:
    """Refuses a model on which the config's method has no meaning."""
    name, lacks = config.method, find_method(config.method).lacks
    if config.self_trains_after_feuda:
        name, lacks = f"{name}, with self_training.after_feuda,", lacks_language
    if need := lacks(model):
        raise UsageError(
            f"The method {name} cannot run on {config.model.name} as it is set up. It needs {need}."
        )


def plan_for(task: Task, costliest: bool = False, labelled: Sequence[LabelledRow] = ()) -> Plan:
    """The plan of the task's method, or a refusal if the method has no meaning there."""
    name, train = task.config.method, task.config.train
    method = find_method(name)
    check_model(task.config, task.model)
    if method.several_sources and len(task.sources) < 2:
        raise UsageError(f"The method {name} needs two sources or more. For one, use coral.")
    if train.batch_size % train.microbatches:
        raise UsageError(
            f"train.microbatches={train.microbatches} must divide "
            f"train.batch_size={train.batch_size}."
        )
    rows = min(len(task.target_texts), *map(len, task.sources))
    if method.compares_batches and min(train.batch_size // train.microbatches, rows) < 2:
        raise UsageError(
            f"The method {name} compares batches, so it needs a train.batch_size of "
            f"{2 * train.microbatches} or more, and two texts or more in each domain."
        )
    plan = method.costliest(task) if costliest and method.costliest else method.plan(task)
    if not labelled:
        return plan
    if method.several_sources or not method.takes_labels:
        raise UsageError(
            f"The method {name} takes no target labels. Use auto, source_only or linear_probe."
        )
    return with_target_labels(task, plan, labelled)
