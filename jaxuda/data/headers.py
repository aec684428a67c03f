"""Tells a table's header from a title above it, and from its data."""

import re
from collections import Counter
from collections.abc import Sequence

from jaxuda.data.names import LABEL_NAMES, TEXT_NAMES, folded
from jaxuda.data.reading import Line, Reading
from jaxuda.errors import UsageError

TITLE_ROWS = 30

_NEAR_THE_TOP = 4
_SURE = 3  # The score of a column that was asked for by a usual name.
_NUMBER = re.compile(r"[+-]?[\d.,:/ -]*\d")

Column = tuple[str, list[str]]  # A cell, and those below it.


def header_score(line: Line, reading: Reading) -> int:
    """0 unless a cell is the name of a column of texts or of labels."""
    names = {folded(cell) for cell in line.cells if len(cell) < 100}
    exact = len(names & set(map(folded, reading.wanted)))
    return 2 * exact + bool(names & TEXT_NAMES) + bool(names & LABEL_NAMES)


def find_header(start: Sequence[Line], name: str, reading: Reading) -> Line | None:
    """By its names; else by `data.header_row`; else by how it differs from the rows below."""
    lines = [line for line in start if line.filled]
    width = Counter(line.filled for line in lines).most_common(1)[0][0]
    # A title has fewer cells than the table.
    full = [line for line in lines if line.filled + _has_index(line) >= width]
    named = _by_names(lines, full, reading)
    given = next((line for line in lines if line.number == reading.header_row), None)
    # The key serves every file of a run, so it overrules only a weak guess, and never with data.
    if named and not (given and header_score(named, reading) < 2 and not _has_data(given, lines)):
        return named
    if reading.header_row is None:
        return _by_contrast(full[0], lines, name, reading)
    if reading.header_row and given is None:
        raise UsageError(f"{name} has nothing on line {reading.header_row}, data.header_row.")
    return given


def _by_names(lines: Sequence[Line], full: Sequence[Line], reading: Reading) -> Line | None:
    ranked = []
    for place, line in enumerate(lines[:TITLE_ROWS]):
        score, is_near = header_score(line, reading), place < _NEAR_THE_TOP
        # A text or a label may happen to be such a name.
        if line.number > full[0].number:
            fits = score >= (1 if is_near else _SURE) and not _has_data(line, lines)
        else:
            fits = score >= _SURE or (score > 0 and not any(map(_recurs, _columns(line, lines))))
        if fits:
            ranked.append((line in full, is_near, score, line.filled, -place, line))
    return max(ranked)[-1] if ranked else None


def _by_contrast(first: Line, lines: Sequence[Line], name: str, reading: Reading) -> Line | None:
    columns = _columns(first, lines)
    is_data = any(map(_is_value, columns))
    if is_data or any(map(_is_sentence, columns)):
        is_alone = first is lines[0] or len(first.cells) == len(lines[0].cells)
        # A sentence may also head a column, if the cell beside it is no label.
        if is_alone and (is_data or not any(map(_stands_out, columns))):
            reading.notes.append(
                f"{name} has no header, so its columns are named 1, 2 and so on. "
                "If it has one, set --config.data.header_row to that line."
            )
            return None
    elif any(_is_name(one, most_words=min(2, len(columns))) for one in columns):
        reading.notes.append(
            f"{name}: line {first.number}, {first.cells[:5]}, is taken for the header. "
            "If there is none, set --config.data.header_row=0."
        )
        return first
    raise UsageError(
        f"Cannot tell if line {first.number} of {name} is a header: {first.cells[:5]}. Set "
        "--config.data.header_row to the header's line, or to 0 if there is none."
    )


def _has_index(line: Line) -> bool:
    """pandas leaves its index's column unnamed."""
    return line.filled > 1 and not line.cells[0]


def _columns(line: Line, lines: Sequence[Line]) -> list[Column]:
    """Without repeats of the line, which joined files have."""
    others = [other.cells for other in lines if other.number > line.number]
    below = [cells for cells in others if cells != line.cells]
    return [
        (cell.strip(), [row[i].strip() for row in below if i < len(row)])
        for i, cell in enumerate(line.cells)
    ]


def _has_data(line: Line, lines: Sequence[Line]) -> bool:
    return any(_is_value(one) or _is_sentence(one) for one in _columns(line, lines))


def _is_value(column: Column) -> bool:
    return _recurs(column) or bool(_NUMBER.fullmatch(column[0]))


def _is_sentence(column: Column) -> bool:
    cell, _ = column
    return len(cell.split()) > 4 and not cell.endswith("?")  # A survey's header asks.


def _recurs(column: Column) -> bool:
    cell, below = column
    return bool(cell) and cell in below


def _stands_out(column: Column) -> bool:
    """Above a few values that repeat, and none of them."""
    cell, below = column
    values = set(map(folded, below))
    return bool(cell and below) and len(values) <= len(below) / 4 and folded(cell) not in values


def _is_name(column: Column, most_words: int) -> bool:
    """A word or two above numbers, or above nothing but longer texts."""
    cell, below = column
    is_short = len(cell.split()) <= most_words and not cell.endswith((".", "!"))
    longer = is_short and sum(len(x.split()) > 2 for x in below) >= 0.98 * len(below)
    return len(below) > 4 and (longer or all(map(_NUMBER.fullmatch, below)))
