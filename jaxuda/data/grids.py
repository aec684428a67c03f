"""Finds the table in a grid of cells: its header if it has one, and its rows."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxuda.data.names import LABEL_NAMES, TEXT_NAMES, folded
from jaxuda.errors import UsageError

SAMPLED_ROWS = 200

_TITLE_ROWS = 30
_NUMBER = re.compile(r"[+-]?[\d.,:/ -]*\d")


@dataclass(frozen=True)
class Reading:
    """What a reader is told, and what it has to say."""

    wanted: tuple[str, ...] = ("text", "label")  # Names of columns, the text's first.
    encoding: str = ""
    separator: str = ""
    header_row: int | None = None
    notes: list[str] = field(default_factory=list)


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def header_score(line: Line, reading: Reading) -> int:
    """0 unless a cell is the name of a column of texts or of labels."""
    names = {folded(cell) for cell in line.cells if len(cell) < 100}
    exact = len(names & set(map(folded, reading.wanted)))
    return 2 * exact + bool(names & TEXT_NAMES) + bool(names & LABEL_NAMES)


def records(grid: Iterable[Line], name: str, reading: Reading) -> Iterator[dict[str, str]]:
    """The columns, as a row of empty cells, and then each row. With no header they are 1, 2, ..."""
    grid = iter(grid)
    start = list(itertools.islice(itertools.dropwhile(lambda x: not x.filled, grid), SAMPLED_ROWS))
    if not start:
        raise UsageError(f"{name} is empty.")
    header = _find_header(start, name, reading)
    if header is None:
        columns = [str(place + 1) for place in range(len(start[0].cells))]
        reading.notes.append(f"{name} has no header, so its columns are named 1, 2 and so on.")
    else:
        columns = _column_names(header, name)
        if start[0].number < header.number:
            reading.notes.append(
                f"{name}: the lines above its header, line {header.number}, are skipped."
            )
        start = [line for line in start if line.number > header.number]
    yield dict.fromkeys(columns, "")

    # If a column beside the texts is always filled, a row without it is blank: no empty text.
    filled = zip(*(line.cells for line in start if line.filled), strict=False)
    beside = sorted(filled, key=lambda cells: sum(map(len, cells)))[:-1]
    has_ids = any(all(map(str.strip, cells)) for cells in beside)
    held: list[list[str]] = []
    skipped = 0
    for line in itertools.chain(start, grid):
        if not line.filled and len(columns) > 1 and (has_ids or len(line.cells) < 2):
            skipped += len(line.cells) > 1
        elif not line.cells:  # In a single column this is an empty text, unless the file ends.
            held.append([""])
        elif header and len(columns) > 1 and line.cells == header.cells:
            reading.notes.append(f"{name}, line {line.number}: the header again, which is skipped.")
        else:
            for cells in (*held, _fitted(line, columns, name)):
                yield dict(zip(columns, cells, strict=True))
            held.clear()
    if skipped:
        reading.notes.append(f"{name}: {skipped} rows with every cell empty are skipped.")


def _fitted(line: Line, columns: Sequence[str], name: str) -> list[str]:
    if len(line.cells) < len(columns) or any(map(str.strip, line.cells[len(columns) :])):
        lone = " For a text on each line, name the file .txt." * (len(columns) == 1)
        raise UsageError(
            f"{name}, line {line.number}: {len(line.cells)} cells, but the columns are "
            f"{list(columns)}. A cell with a separator or a line break must be in double quotes. "
            f"--config.data.separator and --config.data.header_row settle the form.{lone}"
        )
    return line.cells[: len(columns)]


def _column_names(header: Line, name: str) -> list[str]:
    cells = list(header.cells)
    while len(cells) > 1 and not cells[-1].strip():  # A separator at the end of the line.
        cells.pop()
    names = [cell.strip() or str(place) for place, cell in enumerate(cells, start=1)]
    if twice := [column for column, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{name} has two columns named {twice[0]!r}. Rename one.")
    return names


def _find_header(start: Sequence[Line], name: str, reading: Reading) -> Line | None:
    lines = [line for line in start if line.filled]
    width = Counter(line.filled for line in lines).most_common(1)[0][0]
    # A title has fewer cells than the table. Below a full row, only a sure name is a header.
    first = next(line for line in lines if line.filled + _has_index(line) >= width)
    scored = [
        (score, -line.number, line)
        for line in lines[:_TITLE_ROWS]
        if (score := header_score(line, reading)) >= (1 if line.number <= first.number else 3)
    ]
    # A name that comes again below is a label, and no header.
    scored = [one for one in scored if one[0] >= 3 or not _recurs(one[2], lines)]
    if scored and (max(scored)[0] >= 2 or reading.header_row is None):
        return max(scored)[2]
    if reading.header_row is not None:
        found = next((line for line in lines if line.number == reading.header_row), None)
        if reading.header_row and found is None:
            raise UsageError(f"{name} has nothing on line {reading.header_row}, data.header_row.")
        return found

    below = [line.cells for line in lines if line.number > first.number]
    columns = [[row[i].strip() for row in below if i < len(row)] for i in range(len(first.cells))]
    pairs = [(cell.strip(), rest) for cell, rest in zip(first.cells, columns, strict=True)]
    if any(_is_data(*pair) for pair in pairs):
        if first is lines[0] or len(first.cells) == len(lines[0].cells):
            return None
    elif any(_is_name(*pair) for pair in pairs):
        return first
    raise UsageError(
        f"Cannot tell if line {first.number} of {name} is a header: {first.cells[:5]}. Set "
        "--config.data.header_row to the header's line, or to 0 if there is none."
    )


def _has_index(line: Line) -> bool:
    """pandas leaves its index's column unnamed."""
    return line.filled > 1 and not line.cells[0]


def _recurs(line: Line, lines: Sequence[Line]) -> bool:
    others = [other.cells for other in lines if other.cells != line.cells]
    return any(
        cell.strip() and cell == theirs
        for cells in others
        for cell, theirs in zip(line.cells, cells, strict=False)
    )


def _is_data(cell: str, below: Sequence[str]) -> bool:
    is_sentence = len(cell.split()) > 4 and not cell.endswith("?")  # A survey's header asks.
    return bool(cell) and (cell in below or is_sentence or bool(_NUMBER.fullmatch(cell)))


def _is_name(cell: str, below: Sequence[str]) -> bool:
    """A word above numbers, or above nothing but longer texts."""
    numbers = all(map(_NUMBER.fullmatch, below))
    longer = len(cell.split()) <= 2 and sum(len(x.split()) > 2 for x in below) >= 0.98 * len(below)
    return len(below) > 4 and (numbers or longer)
