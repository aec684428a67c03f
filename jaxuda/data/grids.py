"""The rows of the table in a grid of cells."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from jaxuda.data.headers import find_header
from jaxuda.data.reading import SAMPLED_ROWS, Line, Reading
from jaxuda.errors import UsageError


def records(grid: Iterable[Line], name: str, reading: Reading) -> Iterator[dict[str, str]]:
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
