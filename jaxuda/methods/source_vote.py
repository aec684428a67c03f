"""A control for CEPC: the vote of one model for each source, none of which sees the target."""

import dataclasses
from collections.abc import Sequence

from jaxuda.methods.task import Task
from jaxuda.models.classifiers import ENCODERS, HEADS, Ensemble
from jaxuda.training.stage import Plan, Result, Trained


def source_vote(task: Task) -> Plan:
    results = yield [
        task.supervised(f"source_vote_source{i}", task.labelled(source))
        for i, source in enumerate(task.sources)
    ]
    ensemble = Ensemble(tuple(range(len(results))), majority=True)
    model = dataclasses.replace(task.head_model, ensemble=ensemble)
    return Trained(model, {part: _gathered(results, part) for part in (ENCODERS, HEADS)}, stage="")


def _gathered(results: Sequence[Result], part: str) -> dict[str, object]:
    return {str(i): result.params[part]["0"] for i, result in enumerate(results)}
