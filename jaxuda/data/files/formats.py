"""The rows of a file or a data set, one at a time."""

import contextlib
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxuda.data.files.delimited import delimited_lines
from jaxuda.data.files.headers import table_rows
from jaxuda.data.files.reading import MOST_NESTING, ReadOptions, lines, open_text
from jaxuda.data.files.workbooks import workbook_lines
from jaxuda.errors import UsageError, by_suffix, unknown

Row = Mapping[str, Any]
# The first row is no data: it names the columns that are known before any is read.
Rows = Iterator[Row]

_HUB = "hf://"


def read_rows(place: str | os.PathLike[str], reading: ReadOptions) -> Rows:
    """`place` may end in #PART, which names a workbook's sheet or a data set's split."""
    name, part = os.fspath(place), ""
    if "#" in name and not Path(name).expanduser().exists():
        name, _, part = name.rpartition("#")
    path = Path(name).expanduser()
    try:
        if name.startswith(_HUB) or path.is_dir():
            yield from _data_set(name, part)
        elif not path.is_file():
            raise UsageError(f"{place} does not exist.")
        else:
            yield from by_suffix(path, _READERS)(path, replace(reading, sheet=part))
    except UsageError:
        raise
    except Exception as error:  # Arrow's, openpyxl's, the Hub's and the disk's share no base.
        raise UsageError(f"Cannot read {place}: {error.__cause__ or error}") from error


def is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _READERS


def _delimited(path: Path, reading: ReadOptions) -> Rows:
    return table_rows(delimited_lines(path, reading), str(path), reading)


def _workbook(path: Path, reading: ReadOptions) -> Rows:
    name = f"{path}#{reading.sheet}" if reading.sheet else str(path)
    return table_rows(workbook_lines(path, reading), name, reading)


def _text(path: Path, reading: ReadOptions) -> Iterator[str]:
    with open_text(path, reading) as file:
        yield from lines(file)


def _plain(path: Path, reading: ReadOptions) -> Rows:
    """A text on each line. A blank line is an empty text, unless the file ends."""
    yield {reading.wanted[0]: ""}
    blank = 0
    for line in _text(path, reading):
        if text := line.rstrip("\r\n"):
            yield from ({reading.wanted[0]: one} for one in [*[""] * blank, text])
        blank = 0 if text else blank + 1


def _json_lines(path: Path, reading: ReadOptions, text: Iterable[str] = ()) -> Rows:
    """Not through `datasets`, which rewrites texts that look like a date, a number or null."""
    yield {}
    for number, line in enumerate(text or _text(path, reading), start=1):
        if line.strip():
            place = f"{path}, line {number}"
            yield _record(_parsed(line, place), place, reading)


def _json(path: Path, reading: ReadOptions) -> Rows:
    """A list of rows, alone or as an object's only list, or an object of columns."""
    text = list(_text(path, reading))
    try:
        whole = _parsed("".join(text), str(path))
    except UsageError as error:
        if "Extra data" not in str(error):
            raise
        yield from _json_lines(path, reading, text)
        return
    if isinstance(whole, dict):
        whole = _listed(whole)
    if not isinstance(whole, list):
        raise UsageError(
            f"{path} holds no list of rows, more than one, or columns of unequal length."
        )
    yield {}
    for number, row in enumerate(whole, start=1):
        yield _record(row, f"{path}, row {number}", reading)


def _listed(whole: dict[str, Any]) -> Any:
    if {"columns", "data"} <= whole.keys():  # pandas' "split".
        return [dict(zip(whole["columns"], row, strict=True)) for row in whole["data"]]
    lists = [value for value in whole.values() if isinstance(value, list)]
    tables = [one for one in lists if any(isinstance(row, dict) for row in one)]
    are_columns = len(lists) == len(whole) and len(set(map(len, lists))) == 1
    if len(tables) == 1 and (len(lists) == 1 or not are_columns):
        return tables[0]
    if are_columns:
        return [dict(zip(whole, row, strict=True)) for row in zip(*lists, strict=True)]
    if whole and all(isinstance(value, dict) for value in whole.values()):  # By pandas' index.
        inner = dict.fromkeys(key for value in whole.values() for key in value)
        if all(key.isdigit() for key in inner):
            return [{name: cells.get(key) for name, cells in whole.items()} for key in inner]
        return list(whole.values())
    return None if lists else [whole]


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise UsageError(f"{place}: JSON that is nested over {MOST_NESTING} deep.") from None
    except ValueError as error:
        raise UsageError(f"{place}: this is not JSON ({error}).") from None


def _record(value: Any, place: str, reading: ReadOptions) -> Row:
    if isinstance(value, str):
        return {reading.wanted[0]: value}
    if not isinstance(value, dict):
        raise UsageError(f"{place}: expected an object or a text, not a {type(value).__name__}.")
    return dict(_flattened(value, place, ()))


def _flattened(value: Row, place: str, path: tuple[str, ...]) -> Iterable[tuple[str, Any]]:
    """A nested field is a column, named like `review.body`."""
    if len(path) >= MOST_NESTING:
        raise UsageError(f"{place}: JSON that is nested over {MOST_NESTING} deep.")
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flattened(item, place, (*path, key))
        else:
            yield ".".join((*path, key)), item


def _parquet(path: Path, reading: ReadOptions) -> Rows:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        schema, features = file.schema_arrow, {}
        if b"huggingface" in (schema.metadata or {}):
            import datasets

            features = datasets.Features.from_arrow_schema(schema)
        rows = (row for batch in file.iter_batches(4096) for row in batch.to_pylist())
        yield from with_class_names(schema.names, features, rows)


def _data_set(name: str, part: str) -> Rows:
    """From the Hub or a folder. `part` is SPLIT or SUBSET/SPLIT."""
    import datasets

    subset, _, split = part.rpartition("/")
    folder = Path(name).expanduser()
    with _quiet(datasets):
        if any((folder / mark).is_file() for mark in ("state.json", "dataset_dict.json")):
            found = datasets.load_from_disk(str(folder))
        else:
            where = name.removeprefix(_HUB).removeprefix("datasets/")
            found = datasets.load_dataset(
                where if name.startswith(_HUB) else str(folder), subset or None
            )
    if isinstance(found, dict):
        if not split and len(found) > 1:
            raise UsageError(
                f"{name} has the splits {list(found)}. Name one, as in '{name}#{min(found)}'."
            )
        if split and split not in found:
            raise unknown(f"split of {name}:", split, found)
        found = found[split or next(iter(found))]
    yield from with_class_names(found.column_names, found.features, found.with_format(None))


def with_class_names(columns: list[str], features: Mapping[str, Any], rows: Iterable[Row]) -> Rows:
    """A `datasets` ClassLabel column is stored as numbers. Its names are the labels."""
    coded = {column: one.names for column, one in features.items() if hasattr(one, "names")}
    yield dict.fromkeys(columns)
    for row in rows:
        named = {
            c: None if row[c] is None or row[c] < 0 else names[row[c]] for c, names in coded.items()
        }
        yield dict(_flattened({**row, **named}, "A row", ()))


@contextlib.contextmanager
def _quiet(datasets: Any) -> Iterator[None]:
    had_bars, verbosity = datasets.is_progress_bar_enabled(), datasets.logging.get_verbosity()
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        datasets.logging.set_verbosity(verbosity)
        if had_bars:
            datasets.enable_progress_bars()


# A new format is a function above and a line here.
_READERS: dict[str, Callable[[Path, ReadOptions], Rows]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _plain,
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
    ".xlsm": _workbook,
}
