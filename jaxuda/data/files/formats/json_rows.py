"""The rows of JSON. Not through `datasets`, which rewrites texts that look like a date or null."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from jaxuda.data.files.headers import folded
from jaxuda.data.files.reading import (
    MOST_PARSED,
    File,
    ReadOptions,
    Row,
    Rows,
    check_size,
    encoding_of,
    lines,
    listed,
    note_encoding,
)
from jaxuda.errors import UsageError, number_of

_START = re.compile(r'\s*(\[\s*(\{\s*"|"(\\.|[^"\\\n])*"\s*(,\s*"|\]\s*$))|\{\s*"[^"\n]*"\s*:)')
_NOT_SPACE = re.compile(r"\S")
_DECODER = json.JSONDecoder()


def starts_as_json(start: Sequence[str]) -> bool:
    return bool(_START.match("".join(start)))


def json_rows(file: File, reading: ReadOptions) -> Rows:
    """JSON Lines stream. A .json, or a list in any file, is parsed whole."""
    note_encoding(file, reading)
    yield {}
    start = file.head(4096).decode(encoding_of(file, reading), "ignore").lstrip()
    if file.suffix != ".json" and not start.startswith(("[", "{\n", "{\r")):
        for number, line in enumerate(lines(file, reading), start=1):
            for row in _documents(line, file, number, _DECODER):
                yield _record(row, f"{file}, line {number}", reading)
        return
    check_size(file, file.size, MOST_PARSED, "Save it as .jsonl, with a row on each line.")
    decoder = json.JSONDecoder(object_pairs_hook=partial(_without_repeats, file, reading))
    rows = [*_documents("".join(lines(file, reading, MOST_PARSED)), file, 1, decoder)]
    if len(rows) == 1 and not isinstance(rows[0], str):
        rows = _rows_in(rows[0], file, reading)
    for number, row in enumerate(rows, start=1):
        yield _record(row, f"{file}, row {number}", reading)


def _documents(text: str, file: File, first_line: int, decoder: json.JSONDecoder) -> Iterator[Any]:
    """Some programs write one after another, each over several lines."""
    end = 0
    while following := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, following.start())
        except RecursionError:
            raise UsageError(f"{file} has JSON that is nested over Python's limit.") from None
        except json.JSONDecodeError as error:
            line = first_line + text.rstrip().count("\n", 0, error.pos)
            raise UsageError(f"{file}, line {line}: this is not JSON ({error.msg}).") from None
        yield value


def _without_repeats(file: File, reading: ReadOptions, pairs: list[tuple[str, Any]]) -> Row:
    """Of two rows or texts under one key, json would keep only the last."""
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        is_read = isinstance(value, dict | list) or folded(key) in map(folded, reading.wanted)
        if is_read and value != found[key]:
            raise UsageError(f"{file}: an object has the key {key!r} twice. Rename one.")
    return found


def _rows_in(whole: Any, file: File, reading: ReadOptions) -> list[Any]:
    """A list of rows, alone or in an object; one of pandas' layouts; or a lone row."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    if {"columns", "data"} <= whole.keys():  # pandas' "split", or rows with a list of their keys.
        return [
            row if isinstance(row, dict) else dict(zip(whole["columns"], row, strict=True))
            for row in whole["data"]
        ]
    if whole and all(isinstance(value, dict) for value in whole.values()):  # By pandas' index.
        inner = dict.fromkeys(key for value in whole.values() for key in value)
        if all(key.isdigit() for key in inner):
            return [{name: cells.get(key) for name, cells in whole.items()} for key in inner]
        return list(whole.values())

    lists = {key: value for key, value in whole.items() if isinstance(value, list)}
    tables = [key for key, rows in lists.items() if any(isinstance(row, dict) for row in rows)]
    are_columns = len(lists) == len(whole) and len(set(map(len, lists.values()))) == 1
    if are_columns and not (tables and len(lists) == 1):
        return [dict(zip(whole, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(tables) == 1:
        others = [key for key, items in lists.items() if items and key not in tables]
        if others:
            more = number_of(len(others), "other list is", "other lists are")
            reading.notes.append(f"{file}: {more} left out: {listed(others)}.")
        return lists[tables[0]]
    if lists and not isinstance(whole.get(reading.wanted[0]), str):
        raise UsageError(
            f"{file} holds no list of rows, more than one, or columns of unequal length."
        )
    return [whole]


def _record(value: Any, place: str, reading: ReadOptions) -> Row:
    if isinstance(value, str):
        return {reading.wanted[0]: value}
    if not isinstance(value, dict):
        raise UsageError(f"{place}: expected an object or a text, not a {type(value).__name__}.")
    return flattened(value)


def flattened(row: Row) -> Row:
    """A nested field is a column, named like `review.body`."""

    def cells(value: Row, prefix: str) -> Iterable[tuple[str, Any]]:
        for key, item in value.items():
            if isinstance(item, dict):
                yield from cells(item, f"{prefix}{key}.")
            else:
                yield prefix + key, item

    return dict(cells(row, "")) if dict in map(type, row.values()) else row
