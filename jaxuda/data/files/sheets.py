"""Reads a filled audit sheet, whose ids tie its labels to the rows of one target."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from jaxuda.data.domains import in_reading_order
from jaxuda.data.files.columns import cells_of, named
from jaxuda.data.files.labels import label_key
from jaxuda.data.files.tables import Table
from jaxuda.errors import UsageError, nearest

ID, TEXT, LABEL = COLUMNS = "id", "text", "label"

_ID = re.compile(r"r(\d{1,18})-[0-9a-f]{5}")


class Sheet(NamedTuple):
    labels: dict[int, str]  # By the target's row, in the sheet's order.
    skipped: int  # The empty rows above the last one that is filled.


def row_id(target: str, row: int) -> str:
    """Check digits tie it to the target's checksum. Letters keep it from becoming a number."""
    return f"r{row}-{zlib.crc32(f'{target} {row}'.encode()) % 2**20:05x}"


def is_sheet(table: Table) -> bool:
    column = named(table, ID)
    cells = table.columns[column] if column else ()
    return any(isinstance(cell, str) and _ID.fullmatch(cell.strip()) for cell in cells)


def read_sheet(table: Table, target: str, rows: int, classes: Sequence[str]) -> Sheet:
    """`target` is the checksum of the target's texts, of which there are `rows`."""
    columns = [named(table, name) for name in (ID, LABEL)]
    if not all(columns):
        raise UsageError(
            f"{table.name} needs the columns {ID} and {LABEL}, as audit --output wrote them."
        )
    ids, given = ([cell.strip() for cell in cells_of(table, str(column))] for column in columns)
    labels: dict[int, str] = {}
    for place, (name, label) in enumerate(zip(ids, given, strict=True), start=1):
        if not label:
            continue
        row = int(found[1]) if (found := _ID.fullmatch(name)) else rows
        where = f"{table.name}, data row {place}"
        if row >= rows or row_id(target, row) != name:
            raise UsageError(
                f"{where}: the id {name!r} is no row of this run's target. The sheet is of "
                "another target, or its ids were changed."
            )
        if row in labels:
            raise UsageError(f"{where}: the id {name!r} comes twice.")
        labels[row] = _class_of(label, classes, where)
    if not labels:
        raise UsageError(f"{table.name} has no labels yet. Fill in its column {LABEL!r}.")
    last = max(place for place, label in enumerate(given, start=1) if label)
    return Sheet(labels, sum(map(bool, ids[:last])) - len(labels))


def _class_of(label: str, classes: Sequence[str], where: str) -> str:
    for spelling in (label, label.removeprefix("'")):
        alike = [one for one in classes if label_key(one) == label_key(spelling)]
        if alike:
            return spelling if spelling in alike else alike[-1]
    raise UsageError(
        f"{where}: {label!r} is none of the labels, {in_reading_order(classes)[:50]}."
        f"{nearest(label, classes)}"
    )
