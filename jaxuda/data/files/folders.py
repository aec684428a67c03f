"""The files of a folder or an archive, and how they make up a set of rows."""

import itertools
import mimetypes
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from jaxuda.data.domains import in_reading_order
from jaxuda.data.files.archives import MOST_FILES
from jaxuda.data.files.formats import PLAIN, READERS, Reader, find_reader
from jaxuda.data.files.formats.json_rows import json_rows
from jaxuda.data.files.formats.text_lines import plain_rows
from jaxuda.data.files.headers import TEXT_NAMES, folded
from jaxuda.data.files.reading import (
    LONGEST_CELL,
    MOST_NESTING,
    File,
    ReadOptions,
    Row,
    Rows,
    check_size,
    detect_encoding,
    encoding_of,
    lines,
    listed,
)
from jaxuda.data.files.splits import SAVED, is_split
from jaxuda.errors import UsageError, number_of

FILE = "file"  # The column that says where each text is.

_HIDDEN = re.compile(r"\.[^.]|~\$|__MACOSX$|__pycache__$")
_BACKUP = re.compile(r".*(~|\.(bak|old|orig|tmp))", re.IGNORECASE)
_ABOUT = re.compile(r"(README|LICEN[CS]E|COPYING|MAKEFILE)(\.(TXT|MD|RST|txt|md|rst))?")
_TABLES = READERS.keys() - set(PLAIN)
_PARTITION = re.compile(r"(\w+)=(.*)")  # As pandas and Spark name a Parquet data set's folders.
_SMALL = 2**20  # Bytes.
_PEEKED = 20  # Files, and rows of each.


class Piece(NamedTuple):
    """The rows of one table."""

    name: str
    rows: Rows
    by_folder: bool = False  # Whether its labels are only the names of folders.


def walk(folder: Path, name: str) -> tuple[list[File], list[str]]:
    """Every file below it, and the names of what cannot be one of data."""
    seen, left_out = {folder.resolve()}, []

    def below(within: PurePath) -> Iterator[File]:
        if len(within.parts) > MOST_NESTING:
            raise UsageError(f"{name} has folders that are nested over {MOST_NESTING} deep.")
        for entry in sorted(os.scandir(folder / within), key=lambda entry: entry.name):
            place = within / entry.name
            if entry.is_file():
                yield File(folder / place, str(PurePath(name, place)), place)
            elif (
                not entry.is_dir()
                or _HIDDEN.match(entry.name)
                or (folder / place).resolve() in seen
            ):
                left_out.append(str(place))
            else:
                seen.add((folder / place).resolve())
                yield from below(place)

    files = list(itertools.islice(below(PurePath()), MOST_FILES + 1))
    check_size(name, len(files), MOST_FILES, "Put its texts in a table.", "files or more")
    return files, left_out


def is_data(file: File) -> bool:
    parts = file.place.parts
    is_about = _ABOUT.fullmatch(parts[-1].upper() if len(parts) == 1 else parts[-1])
    return not (any(map(_HIDDEN.match, parts)) or _BACKUP.fullmatch(parts[-1]) or is_about)


def folder_pieces(
    name: str,
    every: Sequence[File],
    chosen: Sequence[File],
    left_out: list[str],
    reading: ReadOptions,
) -> Iterator[Piece]:
    """Of the `chosen` files, which are those of one split or all."""
    files = [*filter(is_data, chosen)]
    texts = _documents(files, reading)
    readers = {} if texts else _readers(files, reading)
    left_out += [_short(name, x) for x in every if x not in texts and x not in readers]
    if not (texts or readers):
        raise UsageError(
            f"{name} holds no table and no text. It has: {listed(left_out) or 'nothing'}."
        )
    if left_out:
        count = number_of(len(left_out), "file is", "files are")
        reading.notes.append(f"{name}: {count} left out: {listed(left_out)}.")
    if texts:
        yield Piece(name, _document_rows(name, texts, reading), any(texts.values()))
        return
    count = number_of(len(readers), "file is", "files are")
    note = f"{name}: {count} read: {listed([_short(name, x) for x in readers])}."
    if plain_rows in readers.values():
        note += " Each line is a text. If each file is one, set data.one_text_per_file=true."
    reading.notes.append(note)
    for file, reader in readers.items():
        rows, found = reader(file, reading), map(_PARTITION.fullmatch, file.place.parent.parts)
        shared = {one[1]: unquote(one[2]) for one in found if one and file.suffix == ".parquet"}
        yield Piece(file.name, _with_cells(rows, shared) if shared else rows)


def _with_cells(rows: Rows, cells: dict[str, str]) -> Rows:
    return ({**cells, **row} for row in rows)


def _short(folder: str, file: File) -> str:
    return file.name.removeprefix(f"{PurePath(folder)}/").removeprefix(f"{folder}/")


def _readers(files: Sequence[File], reading: ReadOptions) -> dict[File, Reader]:
    """Beside tables, plain text is more likely notes than rows, and so is a lone object."""
    found = {x: reader for x in files if x.size and (reader := find_reader(x, reading))}
    if known := {x for x in found if x.suffix in (*READERS, *PLAIN)}:  # A log has columns too.
        found = {
            file: reader
            for file, reader in found.items()
            if file in known or _names_texts(_first_rows(file, reader, reading), reading)
        }
    plain: dict[File, Reader] = {x: reader for x, reader in found.items() if reader is plain_rows}
    tables = {x: found[x] for x in found if x not in plain and not _is_metadata(x, reading)}
    # Objects, one to a file, may be the rows themselves.
    return tables or (plain if 2 * len(plain) >= len(found) else found)


def _is_metadata(file: File, reading: ReadOptions) -> bool:
    """A small JSON object that is no table of texts."""
    if file.suffix != ".json" or file.size > _SMALL or file.head(99).lstrip()[:1] != b"{":
        return False
    rows = _first_rows(file, json_rows, reading)
    if any(reading.wanted[0] in row for row in rows):
        return False
    if "meta" in file.place.name or "info" in file.place.name or file.place.name in SAVED:
        return True
    if not rows:  # If it is one of the data, reading it names the cause.
        return False
    return len(rows) <= 2 or not _has_texts(rows, reading)


def _first_rows(file: File, reader: Reader, reading: ReadOptions) -> list[Row]:
    """The very first is the header. There are none if it cannot be read."""
    try:
        return [*itertools.islice(reader(file, replace(reading, notes=[])), _PEEKED)]
    except Exception:  # Each format's library has its own.
        return []


def _names_texts(rows: Sequence[Row], reading: ReadOptions) -> bool:
    names = {*TEXT_NAMES, folded(reading.wanted[0])}
    return any(folded(name) in names for row in rows for name in row)


def _documents(files: Sequence[File], reading: ReadOptions) -> dict[File, str]:
    """Each text file's label, if each class has a folder or each file is said to be a text."""
    # A mail or a note may have any name.
    kinds = {x: mimetypes.types_map.get(x.suffix, "text") for x in files if x.suffix not in _TABLES}
    texts = [file for file, kind in kinds.items() if kind.startswith(("text", "message"))]
    found = _by_class(texts) or (dict.fromkeys(texts, "") if reading.one_text_per_file else {})
    tables = (x for x in files if x.suffix in _TABLES and not _is_metadata(x, reading))
    peeked = (_first_rows(x, READERS[x.suffix], reading) for x in itertools.islice(tables, _PEEKED))
    if not found or any(_has_texts(rows, reading) for rows in peeked):
        return {}
    for _, own in itertools.groupby(found, lambda file: file.place.parent):
        if all(find_reader(x, reading) not in (plain_rows, None) for x in itertools.islice(own, 3)):
            return {}
    return {x: label for x, label in found.items() if x.encoding or b"\0" not in x.head(_SMALL)}


def _has_texts(rows: Sequence[Row], reading: ReadOptions) -> bool:
    """As against a list of the other files, say."""
    cells = (cell for row in rows for cell in row.values())
    return _names_texts(rows, reading) or any(len(str(x).split()) > 2 for x in cells)


def _by_class(files: Sequence[File]) -> dict[File, str]:
    """By the outermost folders that differ and are no splits. Files above those have no class."""
    for depth in range(MOST_NESTING):
        names = {x: x.place.parts[depth] for x in files if len(x.place.parts) > depth + 1}
        if len(set(names.values())) > 1 and not all(map(is_split, set(names.values()))):
            return names if 2 * len(names) > len(files) else {}
        if not names:
            break
    return {}


def _document_rows(name: str, files: dict[File, str], reading: ReadOptions) -> Rows:
    column, by_line = reading.wanted[0], reading.one_text_per_file is False
    classes = in_reading_order(set(filter(None, files.values())))
    note = f"{name}: each {'line' if by_line else 'file'} is one text"
    note += f", labelled by its folder: {listed(classes)}." if classes else "."
    if reading.one_text_per_file is None:
        note += " If each line is one, set data.one_text_per_file=false."
    reading.notes.append(note)
    legacy = [file for file in files if not file.is_unicode]
    if legacy and not reading.encoding:  # One short file has too few bytes to tell by.
        together = b"\n".join(file.head(_SMALL // len(legacy)) for file in legacy)
        reading = replace(reading, encoding=detect_encoding(together) or "")
    encodings = Counter(encoding_of(file, reading) for file in files)
    if others := [f"as {x} ({n})" for x, n in encodings.items() if not x.startswith("utf-8")]:
        reading.notes.append(
            f"{name}: some files are not UTF-8, and are read {listed(others)}. "
            "If that garbles them, set data.encoding."
        )
    yield dict.fromkeys([column, FILE, reading.label] if classes else [column, FILE], "")
    for file, label in files.items():
        about = {FILE: file.place.as_posix()} | ({reading.label: label} if classes else {})
        if by_line:
            next(rows := plain_rows(file, replace(reading, notes=[])))
            yield from ({**row, **about} for row in rows)
            continue
        check_size(file, file.size, 4 * LONGEST_CELL, "Is it one text? See data.one_text_per_file.")
        text = "".join(lines(file, reading)).replace("\r\n", "\n").rstrip("\r\n")
        yield {column: text, **about}
