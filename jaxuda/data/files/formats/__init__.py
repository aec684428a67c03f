"""Which reader a file needs: by its suffix or, where that leaves it open, by its content."""

import mimetypes
from collections.abc import Callable
from dataclasses import replace

from jaxuda.data.files.archives import is_workbook
from jaxuda.data.files.formats.arrow import arrow_rows, parquet_rows
from jaxuda.data.files.formats.delimited import delimited_lines, looks_like_table
from jaxuda.data.files.formats.json_rows import json_rows, looks_like_json
from jaxuda.data.files.formats.text_lines import fasttext_rows, is_fasttext, plain_rows
from jaxuda.data.files.formats.workbooks import workbook_lines
from jaxuda.data.files.headers import table_rows
from jaxuda.data.files.reading import File, ReadOptions, Rows, first_lines
from jaxuda.errors import UsageError

Reader = Callable[[File, ReadOptions], Rows]

PLAIN = ("", ".txt", ".text")  # A file of these may also be a text on each line.


def _delimited(file: File, reading: ReadOptions) -> Rows:
    return table_rows(delimited_lines(file, reading), str(file), reading)


def _workbook(file: File, reading: ReadOptions) -> Rows:
    name = f"{file}#{reading.sheet}" if reading.sheet else str(file)
    return table_rows(workbook_lines(file, reading), name, reading)


# A new format is a reader and a line here.
READERS: dict[str, Reader] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": plain_rows,
    ".json": json_rows,
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".parquet": parquet_rows,
    ".arrow": arrow_rows,
    ".feather": arrow_rows,
    ".xlsx": _workbook,
    ".xlsm": _workbook,
}


def find_reader(file: File, reading: ReadOptions) -> Reader | None:
    """None for a file that is no table and no plain text."""
    named = READERS.get(file.suffix)
    if named and not (reading.detect_format and named in (_delimited, plain_rows)):
        return named
    if not named and mimetypes.types_map.get(file.suffix, "text/plain") != "text/plain":
        return None
    if file.head(6).startswith((b"PAR1\x15", b"ARROW1")):
        return parquet_rows if file.head(1) == b"P" else arrow_rows
    if is_workbook(file):
        return _workbook
    if not named and file.encoding is None:
        return None
    try:
        return _by_text(file, replace(reading, notes=[]), named)
    except UsageError:  # If it has a reader, that names the cause.
        return named or (plain_rows if file.suffix in PLAIN else None)


def _by_text(file: File, reading: ReadOptions, named: Reader | None) -> Reader | None:
    if looks_like_json(file, reading):
        return json_rows
    start = first_lines(file, reading)
    is_table = named is _delimited or looks_like_table(file, start, reading)
    has_header = is_table and not "".join(start[:1]).startswith("__label__")
    if is_fasttext(start, may_be_table=named is _delimited or has_header):
        return fasttext_rows
    if is_table:
        return _delimited
    return plain_rows if file.suffix in PLAIN else None
