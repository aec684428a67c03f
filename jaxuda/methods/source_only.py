"""The baseline that every method must beat: train on the source, and ignore the target."""

from jaxuda.data.domains import pool
from jaxuda.methods.task import Task
from jaxuda.training.stage import Batches, Forward, Plan, Result, Scalar, Stage


def answer_loss(
    model: Forward, batches: Batches, options: None, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """FEUDA's Eq. 2 and 3: the mean of Eq. 1 over examples, not over the batch's tokens."""
    return -model(batches["examples"]).scores.mean(), {}


def classification(task: Task, name: str, start: Result | None = None) -> Stage:
    """Teaches the model to answer the prompt with each source text's label."""
    source = pool(task.sources)
    examples = task.prompt.with_answers(source.texts, source.labels)
    return task.stage(name, answer_loss, {"examples": examples}, start)


def source_only(task: Task) -> Plan:
    [trained] = yield [classification(task, "source_only")]
    return trained
