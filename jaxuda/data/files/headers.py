"""Finds the table in a grid of cells: tells its header from a title above it, and from its data."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from jaxuda.data.files.reading import SAMPLED_ROWS, Line, ReadOptions, listed
from jaxuda.errors import UsageError, number_of

TEXT_NAMES = frozenset({
    "text", "texts", "body", "comment", "comments", "content", "description", "document",
    "feedback", "message", "review", "reviews", "review text", "sentence", "tweet", "utterance",
})  # fmt: skip
LABEL_NAMES = frozenset({
    "label", "labels", "category", "class", "intent", "sentiment", "tag", "target", "topic",
})  # fmt: skip


def folded(name: str) -> str:
    """Alike for names that differ only in case, spacing, or a dash or underscore for a space."""
    plain = unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold()
    return " ".join(re.sub(r"[_-]", " ", plain).split())


def table_rows(grid: Iterable[Line], name: str, reading: ReadOptions) -> Iterator[dict[str, str]]:
    """The columns, as a row of empty cells, and then each row. With no header they are 1, 2, ..."""
    grid = iter(grid)
    start = list(itertools.islice(itertools.dropwhile(lambda x: not x.filled, grid), SAMPLED_ROWS))
    if not start:
        raise UsageError(f"{name} is empty.")
    header = find_header(start, name, reading)
    if header is None:
        columns = [str(place + 1) for place in range(len(start[0].cells))]
    else:
        columns = _column_names(header, name)
        if above := sum(line.number < header.number for line in start if line.filled):
            lines = number_of(above, "line is", "lines are")
            reading.notes.append(f"{name}: {lines} skipped above its header, line {header.number}.")
        start = [line for line in start if line.number > header.number]
    yield dict.fromkeys(columns, "")

    # If a column beside the texts is always filled, a row without it is blank: no empty text.
    filled = zip(*(line.cells for line in start if line.filled), strict=False)
    beside = sorted(filled, key=lambda cells: sum(map(len, cells)))[:-1]
    has_ids = any(all(map(str.strip, cells)) for cells in beside)
    width, names = len(columns), header.cells if header else [""]
    waiting = 0  # Blank lines, which are nothing if the file ends.
    blank, empty, repeated = 0, 0, list[int]()
    for line in itertools.chain(start, grid):
        cells = line.cells
        is_empty = not "".join(cells).strip()
        if not cells or (is_empty and width > 1 and len(cells) < 2):
            waiting += 1
        elif is_empty and width > 1 and has_ids:
            empty += 1
        elif width > 1 and cells[1:] == names[1:] and cells[0].strip('\ufeff"') == names[0]:
            repeated.append(line.number)
        else:
            if waiting and width == 1:  # There they are empty texts.
                yield from ({columns[0]: ""} for _ in range(waiting))
            elif waiting:
                blank += waiting
            waiting = 0
            fitted = cells if len(cells) == width else _fitted(line, columns, name)
            yield dict(zip(columns, fitted, strict=True))
    repeat = f"of the header, on line {listed(repeated)},"
    skipped = (
        (blank, "blank line is", "blank lines are"),
        (empty, "row with every cell empty is", "rows with every cell empty are"),
        (len(repeated), f"repeat {repeat} is", f"repeats {repeat} are"),
    )
    reading.notes.extend(f"{name}: {number_of(n, *what)} skipped." for n, *what in skipped if n)


def _fitted(line: Line, columns: Sequence[str], name: str) -> list[str]:
    if len(line.cells) < len(columns) or any(map(str.strip, line.cells[len(columns) :])):
        lone = " For a text on each line, name the file .txt." if len(columns) == 1 else ""
        cells = number_of(len(line.cells), "cell", "cells")
        raise UsageError(
            f"{name}, line {line.number}: {cells}, but the columns are "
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


TITLE_ROWS = 30

_NEAR_THE_TOP = 4
_SURE = 3  # The score of a column that was asked for by a usual name.
_NUMBER = re.compile(r"[+-]?[\d.,:/ -]*\d")

Column = tuple[str, list[str]]  # A cell, and those below it.


def header_score(line: Line, reading: ReadOptions) -> int:
    """0 unless a cell is the name of a column of texts or of labels."""
    names = {folded(cell) for cell in line.cells if len(cell) < 100}
    exact = len(names & set(map(folded, reading.wanted)))
    return 2 * exact + bool(names & TEXT_NAMES) + bool(names & LABEL_NAMES)


def find_header(start: Sequence[Line], name: str, reading: ReadOptions) -> Line | None:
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
        return _by_values(full[0], lines, name, reading)
    if reading.header_row and given is None:
        raise UsageError(f"{name} has nothing on line {reading.header_row}, data.header_row.")
    return given


def _by_names(lines: Sequence[Line], full: Sequence[Line], reading: ReadOptions) -> Line | None:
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


def _by_values(first: Line, lines: Sequence[Line], name: str, reading: ReadOptions) -> Line | None:
    """A first line with no known name is settled only by a column of labels or of numbers."""
    columns = _columns(first, lines)
    if any(map(_is_value, columns)):
        if first is lines[0] or len(first.cells) == len(lines[0].cells):
            reading.notes.append(
                f"{name} has no header, so its columns are named 1, 2 and so on. "
                "If it has one, set --config.data.header_row to that line."
            )
            return None
    elif any(map(_stands_out, columns)) and not any(map(_is_sentence, columns)):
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
    """Above numbers, or above a few values that repeat, and none of them."""
    cell, below = column
    values = set(map(folded, below))
    is_few = len(values) <= len(below) / 4 and folded(cell) not in values
    return len(below) > 4 and (is_few or all(map(_NUMBER.fullmatch, below)))
