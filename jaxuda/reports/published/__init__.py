"""The target scores that the papers print, in percent, by pair and by line of a shipped table.

FEUDA's Table 8 names its first two rows A→B. They are taken as baby and books, in the order of
its other rows. Its Table 1 repeats one source-only score for all the targets of a source, so that
column is left out.
"""

import statistics
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import pandas as pd

_FEUDA, _CEPC = "Uppaal, Li and Hu 2024", "Karisani 2022"
_SOURCES = {
    "amazon": ("accuracy", f"Table 8 of {_FEUDA}"),
    "mnli": ("accuracy", f"Table 1 of {_FEUDA}"),
    "gpt2": ("accuracy", f"Table 5 of {_FEUDA}"),
    "incident": ("f1", f"Table 1 of {_CEPC}"),
    "illness": ("f1", f"Table 1 of {_CEPC}"),
}


class Published(NamedTuple):
    metric: str
    source: str
    scores: dict[str, dict[str, float]]  # By line, then by pair.

    def mean(self, line: str, pairs: Sequence[str]) -> float | None:
        own = self.scores.get(line, {})
        return statistics.fmean(own[x] for x in pairs) if pairs and own.keys() >= {*pairs} else None


def published(name: str) -> Published:
    with resources.files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        return Published(*_SOURCES[name], pd.read_csv(file, index_col="pair").to_dict())
