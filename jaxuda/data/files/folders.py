"""The files of a folder or an archive, and how they make up a set of rows."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from jaxuda.data.files.archives import MOST_FILES
from jaxuda.data.files.formats import PLAIN, READERS, Reader, find_reader
from jaxuda.data.files.reading import (
    LONGEST_CELL,
    MOST_NESTING,
    File,
    ReadOptions,
    Rows,
    check_size,
    encoding_of,
    lines,
    listed,
)
from jaxuda.data.files.text_lines import plain_rows
from jaxuda.errors import UsageError, unknown

FILE = "file"  # The column that says where each document is.

_HIDDEN = re.compile(r"\.[^.]|~\$|__MACOSX$|__pycache__$")
_NO_DATA = re.compile(
    r"(readme|licen[cs]e|copying)(\.\w+)?|.*(~|\.(bak|old|orig|tmp))", re.IGNORECASE
)
_DOCUMENTS = (*PLAIN, ".md", ".eml")
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}")
# As `datasets` finds them in files' and folders' names.
_SPLITS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "dev", "val"},
    "test": {"test", "testing", "eval", "evaluation"},
}


class Piece(NamedTuple):
    """The rows of one table."""

    name: str
    rows: Rows
    by_folder: bool = False  # Whether its labels are only the names of folders.


def walk(folder: Path, name: str, left_out: list[str]) -> Iterator[File]:
    """Every file below it. What cannot be one of data is added to `left_out`."""
    seen = {folder.resolve()}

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

    for count, file in enumerate(below(PurePath()), start=1):
        check_size(name, count, MOST_FILES, "Put its texts in a table.", "files or more")
        yield file


def is_data(file: File) -> bool:
    return not (any(map(_HIDDEN.match, file.place.parts)) or _NO_DATA.fullmatch(file.place.name))


def folder_pieces(
    name: str, every: Sequence[File], split: str, left_out: list[str], reading: ReadOptions
) -> Iterator[Piece]:
    files = _of_split(name, [*filter(is_data, every)], split)
    used = texts = _documents(files, reading)
    readers: dict[File, Reader] = {}
    if not texts:
        readers = {x: reader for x in files if x.size and (reader := find_reader(x, reading))}
        # Beside tables, plain text is more likely to be notes than rows.
        readers = {x: one for x, one in readers.items() if one is not plain_rows} or readers
        used = [*readers]
    kept = set(used)
    left_out += [str(file.place) for file in every if file not in kept]
    if not used:
        raise UsageError(
            f"{name} holds no table and no text. It has: {listed(left_out) or 'nothing'}."
        )
    if left_out:
        reading.notes.append(f"{name}: {len(left_out)} files are left out: {listed(left_out)}.")
    if texts:
        by_folder = len({file.place.parent for file in texts}) > 1
        yield Piece(name, _document_rows(name, texts, by_folder, reading), by_folder)
        return
    note = f"{name}: {len(used)} files are read: {listed([file.place for file in used])}."
    if plain_rows in readers.values():
        note += " Each line is a text. If each file is one, set data.one_text_per_file=true."
    reading.notes.append(note)
    yield from (Piece(file.name, reader(file, reading)) for file, reader in readers.items())


def _of_split(name: str, files: list[File], split: str) -> list[File]:
    """All of them, unless a split is named or they are the shards of several."""
    shards = [_SHARD.match(file.place.name) for file in files]
    if splits := sorted({shard[1] for shard in shards if shard}):
        if not split and len(splits) > 1:
            raise UsageError(
                f"{name} has the splits {splits}. Name one, as in '{name}#{splits[0]}'."
            )
        found = [splits[0] if not split else shard and shard[1] for shard in shards]
    else:
        words = (set(re.findall(r"[a-z]+", str(file.place).lower())) for file in files)
        found = [next((x for x, names in _SPLITS.items() if own & names), None) for own in words]
    if not split or (split == "train" and not any(found)):
        return files
    if split not in found:
        raise unknown(f"split of {name}:", split, sorted(set(filter(None, found))) or ["train"])
    return [file for file, its in zip(files, found, strict=True) if its == split]


def _documents(files: Sequence[File], reading: ReadOptions) -> list[File]:
    """The text files, if they lie in a folder for each class or each is said to be one text."""
    # A mail or a note may have any name, such as 1.2 or 2024.05.01.
    texts = [x for x in files if x.suffix in _DOCUMENTS or x.suffix[1:].isdigit()]
    top = min((len(file.place.parts) for file in texts), default=0)
    below = [file for file in texts if len(file.place.parts) > top]
    # A few files may lie beside the classes' folders.
    if len({file.place.parent for file in below}) > 1 and _has_one_parent(texts, top):
        texts = below
    firsts = {file.place.parent: file for file in reversed(texts)}.values()
    tables = sum(file.suffix in READERS.keys() - set(PLAIN) for file in files)
    if tables >= len(texts) or (len(firsts) < 2 and not reading.one_text_per_file):
        return []
    if all(find_reader(file, reading) not in (plain_rows, None) for file in firsts):
        return []
    return [file for file in texts if file.encoding or not file.size]


def _has_one_parent(files: Sequence[File], depth: int) -> bool:
    """Whether those at that depth lie in the folder that holds all the rest."""
    parents = {file.place.parent for file in files if len(file.place.parts) == depth}
    return len(parents) == 1 and all(file.place.is_relative_to(min(parents)) for file in files)


def _document_rows(name: str, files: Sequence[File], by_folder: bool, reading: ReadOptions) -> Rows:
    column, by_line = reading.wanted[0], reading.one_text_per_file is False
    note = f"{name}: each {'line' if by_line else 'file'} is one text"
    note += ", labelled by its folder's name." if by_folder else "."
    if reading.one_text_per_file is None:
        note += " If each line is one, set data.one_text_per_file=false."
    reading.notes.append(note)
    encodings = Counter(encoding_of(file, reading) for file in files)
    if others := [f"as {x} ({n})" for x, n in encodings.items() if not x.startswith("utf-8")]:
        reading.notes.append(
            f"{name}: some files are not UTF-8, and are read {listed(others)}. "
            "If that garbles them, set data.encoding."
        )
    yield dict.fromkeys([column, FILE, *[reading.label] * by_folder], "")
    for file in files:
        about = {FILE: file.place.as_posix()} | (
            {reading.label: file.place.parent.name} if by_folder else {}
        )
        if by_line:
            next(rows := plain_rows(file, replace(reading, notes=[])))
            yield from ({**row, **about} for row in rows)
            continue
        check_size(file, file.size, 4 * LONGEST_CELL, "Is it one text? See data.one_text_per_file.")
        text = "".join(lines(file, reading)).replace("\r\n", "\n").rstrip("\r\n")
        yield {column: text, **about}
