"""The adaptation methods. Each asks the engine for stages, and runs no loop of its own."""

from collections.abc import Callable
from typing import NamedTuple

from jaxuda.errors import UsageError
from jaxuda.methods import alignment, feuda, m3sda, mdda, source_only
from jaxuda.methods.cepc import plan as cepc_plan
from jaxuda.methods.task import Task
from jaxuda.models.head_model import HeadModel
from jaxuda.models.prompt_model import PromptModel
from jaxuda.training.stage import Plan


class Method(NamedTuple):
    plan: Callable[[Task], Plan]
    needs: type | None = None  # The kind of classifier, if only one will do.
    compares_batches: bool = False
    several_sources: bool = False
    trains_on_target_labels: bool = False


METHODS = {
    "source_only": Method(source_only.source_only),
    "feuda": Method(feuda.feuda, PromptModel),
    "mmd": Method(alignment.mmd, compares_batches=True),
    "coral": Method(alignment.coral, compares_batches=True),
    "jan": Method(alignment.jan, HeadModel, compares_batches=True),
    "m3sda": Method(m3sda.m3sda, HeadModel, several_sources=True),
    "mdda": Method(mdda.mdda, HeadModel, several_sources=True),
    "cepc": Method(cepc_plan.cepc, HeadModel, compares_batches=True, several_sources=True),
    "oracle": Method(source_only.source_only, trains_on_target_labels=True),
}

_BACKBONES: dict[type, str] = {
    PromptModel: "a T5, such as google/flan-t5-small",
    HeadModel: "a BERT, such as sentence-transformers/all-MiniLM-L6-v2",
}


def plan_for(task: Task) -> Plan:
    """The plan of the task's method, or a refusal if the method has no meaning there."""
    name = task.config.method
    method = METHODS[name]
    if method.needs and not isinstance(task.model, method.needs):
        raise UsageError(f"The method {name} needs model.name to be {_BACKBONES[method.needs]}.")
    if method.several_sources and len(task.sources) < 2:
        raise UsageError(f"The method {name} needs two sources or more. For one, use coral.")
    rows = min(len(task.target_texts), *map(len, task.sources))
    if method.compares_batches and min(task.config.train.batch_size, rows) < 2:
        raise UsageError(
            f"The method {name} compares batches, so it needs a train.batch_size of 2 or more, "
            "and two texts or more in each domain."
        )
    return method.plan(task)
