"""The only routes by which a target's labels shape a model. Each run that takes one is marked."""

from jaxuda.data.domains import UNLABELLED, Domain
from jaxuda.data.problem import Problem, hold_out
from jaxuda.errors import UsageError

_ORACLE_HOLDOUT = 0.2


def labelled_target(problem: Problem, purpose: str) -> Domain:
    target = problem.target_test
    labelled = target.take(row for row, label in enumerate(target.labels) if label != UNLABELLED)
    if not len(labelled):
        raise UsageError(f"{purpose} needs the target's labels, but {target.name} has none.")
    return labelled


def oracle_problem(problem: Problem) -> Problem:
    """Trains on most of the target. Every row is predicted, but only the rest are scored."""
    train, test = hold_out([labelled_target(problem, "The method oracle")], _ORACLE_HOLDOUT)
    target, held = problem.target_test, set(test.texts)
    rows = zip(target.texts, target.labels, strict=True)
    labels = tuple(label if text in held else UNLABELLED for text, label in rows)
    return Problem(train, problem.target_texts, test, Domain(target.name, target.texts, labels))
