"""Which reader a file needs: by its suffix or, where that leaves it open, by how it starts."""

import mimetypes
from collections.abc import Callable

from jaxuda.data.files.archives import is_workbook
from jaxuda.data.files.formats.arrow import arrow_rows, parquet_rows
from jaxuda.data.files.formats.delimited import delimited_lines, is_table
from jaxuda.data.files.formats.json_rows import json_rows, starts_as_json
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
    if file.suffix in READERS and file.suffix not in PLAIN:
        return READERS[file.suffix]
    if file.suffix in PLAIN and reading.one_text_per_line:
        return plain_rows
    if mimetypes.types_map.get(file.suffix, "text/plain") != "text/plain":
        return None
    for mark, reader in ((b"PAR1\x15", parquet_rows), (b"ARROW1", arrow_rows)):
        if file.head(len(mark)) == mark:
            return reader
    if is_workbook(file):
        return _workbook
    otherwise = plain_rows if file.suffix in PLAIN else None
    try:
        start = first_lines(file, reading)
    except UsageError:  # A .txt is meant to be text, so its reader names the cause.
        return READERS.get(file.suffix)
    if file.suffix in PLAIN and starts_as_json(start):
        return json_rows
    if is_fasttext(start):
        return fasttext_rows
    return _delimited if is_table(file, start, reading) else otherwise
