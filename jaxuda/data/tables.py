"""Reads CSV, TSV, JSON Lines and Parquet files, and tables in memory."""

import contextlib
import csv
import glob
import io
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxuda.errors import UsageError

Columns = dict[str, list[Any]]

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Table(NamedTuple):
    name: str  # What messages call it.
    columns: Columns


def read_table(path: str | os.PathLike[str]) -> Table:
    file = Path(path).expanduser()
    if not file.is_file():
        problem = "is a folder, not a file" if file.is_dir() else "does not exist"
        raise UsageError(f"{path} {problem}.")
    if (reader := _READERS.get(file.suffix.lower())) is None:
        raise UsageError(f"Cannot tell the format of {path}. Use one of: {', '.join(_READERS)}.")
    try:
        return Table(str(path), reader(file))
    except UsageError:
        raise
    except Exception as error:  # datasets passes on the errors of pandas, Arrow and the disk.
        raise UsageError(f"Cannot read {path}: {error.__cause__ or error}") from error


def as_table(value: Any, name: str, columns: Sequence[str]) -> Table:
    """From a path, DataFrame, Dataset or dict of columns, or a list of texts, tuples or dicts.

    `columns` names the places of a tuple. A bare text is a tuple of one.
    """
    if isinstance(value, str | os.PathLike):
        return read_table(value)
    if hasattr(value, "features") and hasattr(value, "to_dict"):
        return Table(name, _dataset_columns(value))
    if hasattr(value, "columns"):
        if len(set(value.columns)) < len(value.columns):
            raise UsageError(f"{name} has two columns of one name: {list(value.columns)}.")
        return Table(name, {str(column): list(value[column]) for column in value.columns})
    if isinstance(value, Mapping):
        return Table(name, _mapping_columns(value, name))
    if not hasattr(value, "__iter__"):
        raise UsageError(f"{name} must be a path, list, DataFrame or Dataset, not {value!r}.")
    rows = [_as_record(row, name, columns) for row in value]
    keys = dict.fromkeys(key for row in rows for key in row) or columns
    return Table(name, {str(key): [row.get(key) for row in rows] for key in keys})


def _mapping_columns(value: Mapping[Any, Any], name: str) -> Columns:
    columns = {}
    for column, cells in value.items():
        if isinstance(cells, str | bytes) or not hasattr(cells, "__iter__"):
            raise UsageError(f"In {name}, {column!r} must be a list, with a value for each row.")
        # A DataFrame's `to_dict` keys each column by its index.
        columns[str(column)] = list(cells.values() if isinstance(cells, Mapping) else cells)
    if len({len(cells) for cells in columns.values()}) > 1:
        raise UsageError(f"The columns of {name} differ in length.")
    return columns


def _as_record(row: Any, name: str, columns: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    cells = [row] if isinstance(row, str | bytes) or not hasattr(row, "__len__") else row
    if len(cells) > len(columns):
        raise UsageError(f"A row of {name} has {len(cells)} values. Give ({', '.join(columns)}).")
    return dict(zip(columns, cells, strict=False))


def _dataset_columns(dataset: Any) -> Columns:
    """A ClassLabel column is stored as numbers. Its names are the labels."""
    columns: Columns = dataset.with_format(None).to_dict()
    for column, feature in dataset.features.items():
        if names := getattr(feature, "names", None):
            columns[column] = [None if i is None or i < 0 else names[i] for i in columns[column]]
    return columns


def _load(method: str, path: Path, strings: Sequence[str] = (), **options: Any) -> Columns:
    import datasets

    if strings:
        options["features"] = datasets.Features({s: datasets.Value("string") for s in strings})
    # A cache would outlive the run with a copy of the user's texts.
    with tempfile.TemporaryDirectory() as scratch, _quiet(datasets):
        read = getattr(datasets.Dataset, method)
        pattern = glob.escape(str(path.absolute()))
        return _dataset_columns(read(pattern, cache_dir=scratch, keep_in_memory=True, **options))


@contextlib.contextmanager
def _quiet(datasets: Any) -> Iterator[None]:
    had_bars, verbosity = datasets.is_progress_bar_enabled(), datasets.logging.get_verbosity()
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        yield
    finally:
        datasets.logging.set_verbosity(verbosity)
        if had_bars:
            datasets.enable_progress_bars()


def _text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:  # pandas would cut the cell there without a word.
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}, line {line}: there is a NUL byte. Save it as plain UTF-8.")
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    return text


def _csv(path: Path) -> Columns:
    return _delimited(path, _text(path), ",", csv.QUOTE_MINIMAL)


def _tsv(path: Path) -> Columns:
    """Some programs quote a TSV's cells, and many do not: there a quote is part of the text."""
    text = _text(path)
    lines = [line for line in re.split(r"[\r\n]+", text) if line]
    tabs = {line.count("\t") for line in lines}
    # Equal counts of tabs show that each line is a row. With one column, nothing shows that.
    if len(tabs) > 1 or tabs == {0}:
        return _delimited(path, text, "\t", csv.QUOTE_MINIMAL)

    def unquoted(cell: str) -> str:
        whole = _QUOTED.fullmatch(cell)
        return whole[1].replace('""', '"') if whole else cell

    columns = _delimited(path, text, "\t", csv.QUOTE_NONE)
    return {unquoted(name): [unquoted(cell) for cell in cells] for name, cells in columns.items()}


def _delimited(path: Path, text: str, separator: str, quoting: Any) -> Columns:
    """pandas pads short rows and joins rows at a stray quote, so a strict pass comes first."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, quoting=quoting, strict=True
    )
    header: list[str] = []
    line, kept = 1, []
    try:
        for row in reader:
            if header and row and len(row) != len(header):
                raise csv.Error(f"{len(row)} cells, but the header {header} has {len(header)}")
            # In a file of one column, a blank line is an empty text.
            kept.append(bool(header) and (bool(row) or len(header) == 1))
            header, line = header or row, reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}: {error}. The first line must name the columns, and a cell "
            f"that holds {separator!r}, a quote or a line break must be in double quotes."
        ) from None

    places = [str(place) for place in range(len(header))]
    options = {"sep": separator, "quoting": quoting, "header": None, "names": places}
    cells = _load("from_csv", path, places, na_filter=False, skip_blank_lines=False, **options)
    columns: Columns = {}
    for name, place in zip(header, places, strict=True):
        if name.strip() and name in columns:
            raise UsageError(f"{path} has two columns named {name!r}. Rename one.")
        columns[name] = [cell for cell, keep in zip(cells[place], kept, strict=True) if keep]
    return columns


def _json_lines(path: Path) -> Columns:
    """Not through `datasets`, which rewrites texts that look like a date, a number or null."""
    rows = []
    for number, line in enumerate(_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            rows.append(json.loads(line))
            if not isinstance(rows[-1], dict):
                raise ValueError(f"found a {type(rows[-1]).__name__}")
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UsageError(f"{path}, line {number}: not one JSON object ({reason}).") from None
    return as_table(rows, str(path), ()).columns


def _parquet(path: Path) -> Columns:
    return _load("from_parquet", path)


_READERS: dict[str, Callable[[Path], Columns]] = {
    ".csv": _csv,
    ".tsv": _tsv,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
