"""The table that a training command prints."""

from collections.abc import Mapping, Sequence
from typing import Any


def summary(runs: Sequence[Mapping[str, Any]]) -> str:
    rows = [("method", "seed", "source accuracy", "target accuracy")]
    rows += [
        (
            run["method"],
            str(run["seed"]),
            _accuracy(run.get("source")),
            _accuracy(run.get("target")),
        )
        for run in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _accuracy(scores: Mapping[str, Any] | None) -> str:
    if scores is None:
        return "unknown (no labelled rows)"
    return f"{scores['accuracy']:.1%} of {scores['rows']} rows"
