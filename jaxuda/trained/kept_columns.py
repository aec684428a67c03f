"""The input's columns that `predict --keep` copies beside the predictions."""

import logging

import pandas as pd

from jaxuda.data.files.columns import named
from jaxuda.data.files.folders import FILE
from jaxuda.data.files.reading import listed
from jaxuda.data.files.tables import Table
from jaxuda.errors import unknown

logger = logging.getLogger(__name__)

_ALL = ("all", "*")


class KeptColumns:
    """The first part of the input decides them, as the output's header is written with it."""

    def __init__(self, given: str) -> None:
        self._given = given
        self._names: dict[str, str] | None = None  # Each one's name in the output.
        self._is_all = False
        self._late: set[str] = set()

    def beside(self, predictions: pd.DataFrame, part: Table) -> pd.DataFrame:
        if not self._given:
            return predictions
        if self._given not in _ALL and not named(part, FILE):
            part = part._replace(columns=part.columns | {FILE: [part.name] * part.rows})
        if self._names is None:
            self._names = self._choose(part, [*predictions.columns])
        found = {name: named(part, name) for name in self._names}
        if part.first_row == 1 and (absent := [name for name in found if not found[name]]):
            logger.warning(
                "%s has no column %s, so those cells are empty.", part.name, listed(absent)
            )
        if self._is_all and (late := sorted(part.columns.keys() - {*found.values(), *self._late})):
            logger.warning(
                "%s: the columns %s are left out, as the first rows lack them.",
                part.name,
                listed(late),
            )
            self._late.update(late)
        # As objects, so that pandas turns no id into a float.
        cells = {
            self._names[name]: pd.Series(
                part.columns[own] if own else [None] * part.rows, dtype=object
            )
            for name, own in found.items()
        }
        return pd.concat([predictions, pd.DataFrame(cells)], axis=1)

    def _choose(self, part: Table, taken: list[str]) -> dict[str, str]:
        self._is_all = self._given in _ALL and self._given not in part.columns
        asked = [self._given] if self._given in part.columns else self._given.split(",")
        # A nested field stands for those within it.
        wanted = [x for name in filter(None, map(str.strip, asked)) for x in _within(part, name)]
        names: dict[str, str] = {}
        for name in part.columns if self._is_all else wanted:
            if not (own := named(part, name)):
                raise unknown(f"column of {part.name} in --keep:", name, part.columns)
            new = own
            while new in taken or (new != own and new in part.columns):
                new = f"input_{new}"
            taken.append(names.setdefault(own, new))
        return names


def _within(part: Table, name: str) -> list[str]:
    is_empty = not any(cell is not None for cell in part.columns.get(name, ()))
    return [column for column in part.columns if is_empty and column.startswith(f"{name}.")] or [
        name
    ]
