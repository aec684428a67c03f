"""Reads a filled audit sheet, whose ids tie its labels to the rows of one target."""

import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxuda.data.domains import in_reading_order
from jaxuda.data.files.columns import cells_of, named
from jaxuda.data.files.labels import label_key
from jaxuda.data.files.tables import Table
from jaxuda.errors import UsageError, nearest

ID, TEXT, LABEL = COLUMNS = "id", "text", "label"

CHOICES = "choices"  # A workbook's hidden sheet, for its menu of labels.

# The row, check digits, and any turn at which it was drawn.
_ID = re.compile(r"(r(\d{1,18})-[0-9a-f]{5})(?:-(\d{1,9}))?")


class FilledSheet(NamedTuple):
    labels: dict[int, str]  # By the target's row, in the sheet's order.
    skipped: int  # The rows with no label that were drawn before the last with one.


def row_id(target: str, row: int, turn: int = 0) -> str:
    """Check digits tie it to the target's checksum. Letters keep it from becoming a number."""
    check = zlib.crc32(f"{target} {row}".encode()) % 2**20
    return f"r{row}-{check:05x}-{turn}" if turn else f"r{row}-{check:05x}"


def _ids(table: Table) -> Iterator[re.Match[str]]:
    for file in table.each:
        cells = file.columns[column] if (column := named(file, ID)) else ()
        yield from filter(None, (_ID.fullmatch(x.strip()) for x in cells if isinstance(x, str)))


def is_sheet(table: Table) -> bool:
    return any(_ids(table))


def is_of(table: Table, target: str) -> bool:
    return any(found[1] == row_id(target, int(found[2])) for found in _ids(table))


def read_sheet(table: Table, target: str, rows: int, classes: Sequence[str]) -> FilledSheet:
    """`target` is the checksum of the target's texts, of which there are `rows`."""
    labels: dict[int, str] = {}
    turns = set()
    for file in table.each:
        for place, name, label in _filled(file):
            found = _ID.fullmatch(name)
            where = f"{file.name}, data row {place}"
            if not found or (row := int(found[2])) >= rows or row_id(target, row) != found[1]:
                raise UsageError(
                    f"{where}: the id {name!r} is no row of this run's target. The sheet is of "
                    "another target, or its ids were changed."
                )
            if row in labels:
                raise UsageError(f"{where}: the id {name!r} comes twice.")
            labels[row] = _class_of(label, classes, where)
            turns.add(int(found[3] or place))
    if not labels:
        raise UsageError(f"{table.name} has no labels yet. Fill in its column {LABEL!r}.")
    return FilledSheet(labels, max(turns) - len(turns))


def _filled(table: Table) -> list[tuple[int, str, str]]:
    """The place, id and label of each row that has a label."""
    columns = [named(table, name) for name in (ID, LABEL)]
    if not all(columns):
        raise UsageError(
            f"{table.name} needs the columns {ID} and {LABEL}, as audit --output wrote them."
        )
    ids, given = ([cell.strip() for cell in cells_of(table, str(column))] for column in columns)
    return [row for row in zip(itertools.count(1), ids, given) if row[2]]


def _class_of(label: str, classes: Sequence[str], where: str) -> str:
    for spelling in (label, label.removeprefix("'")):
        alike = [one for one in classes if label_key(one) == label_key(spelling)]
        if alike:
            return spelling if spelling in alike else alike[-1]
    raise UsageError(
        f"{where}: {label!r} is none of the labels, {in_reading_order(classes)[:50]}."
        f"{nearest(label, classes)}"
    )
