"""The rows at a place that a user names: a file, an archive, a folder or a data set."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from jaxuda.data.files.archives import PACKED, Unpacker, is_workbook
from jaxuda.data.files.folders import Piece, folder_pieces, is_data, walk
from jaxuda.data.files.formats import READERS, find_reader
from jaxuda.data.files.formats.arrow import TRAIN_ON_LESS, with_class_names
from jaxuda.data.files.formats.text_lines import plain_rows
from jaxuda.data.files.reading import MOST_BYTES, File, ReadOptions, Rows, check_size
from jaxuda.data.files.splits import (
    HUB,
    card_split,
    data_set_rows,
    files_of_split,
    has_card,
    is_saved,
)
from jaxuda.errors import UsageError


def read_rows(place: str | os.PathLike[str], reading: ReadOptions) -> Iterator[Piece]:
    """Read each piece to its end before the next. `place` may end in #SHEET or #SPLIT."""
    with _naming(place), contextlib.ExitStack() as cleanup:

        @functools.cache
        def scratch() -> Path:
            return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="jaxuda-")))

        for piece in _pieces(os.fspath(place), Unpacker(scratch), reading):
            yield piece._replace(rows=_named_rows(piece))


def table_name(path: Path) -> str | None:
    """Without its suffixes, if those are a table's or an archive's."""
    bare = PurePath(path.name)
    while bare.suffix.lower() in PACKED:
        bare = bare.with_suffix("")
    if bare.suffix.lower() in READERS:
        return bare.stem
    return bare.name if bare.name != path.name or not bare.suffix else None


def _pieces(place: str, unpacker: Unpacker, reading: ReadOptions) -> Iterator[Piece]:
    name, part = place, ""
    if "#" in name and not Path(name).expanduser().exists():
        name, _, part = name.rpartition("#")
    path = Path(name).expanduser()
    if name.startswith(HUB) or is_saved(path):
        yield Piece(place, data_set_rows(name, part))
    elif path.is_dir():
        yield from _of_folder(name, part, unpacker, reading)
    elif path.is_file():
        yield from _of_file(place, part, File(path, name, PurePath(path.name)), unpacker, reading)
    else:
        raise UsageError(f"{place} {'is no regular file' if path.exists() else 'does not exist'}.")


def _of_folder(name: str, part: str, unpacker: Unpacker, reading: ReadOptions) -> Iterator[Piece]:
    found, left_out = walk(Path(name).expanduser(), name)
    is_described = has_card(Path(name).expanduser()) or "/" in part
    listed, features = card_split(name, part) if is_described else (None, {})
    every, chosen = list[File](), list[File]()
    for file in found:
        is_wanted = is_data(file) and (listed is None or file.path.resolve() in listed)
        with _naming(file):
            own = [*unpacker.unpack(file)] if is_wanted else []
        every += own or [file]
        chosen += own
    chosen = chosen if is_described else files_of_split(name, chosen, part)
    _check_size(name, [file for file in chosen if file.suffix in READERS], reading)
    for piece in folder_pieces(name, every, chosen, left_out, reading):
        yield piece._replace(rows=_with_names(piece.rows, features)) if features else piece


def _with_names(rows: Rows, features: Mapping[str, Any]) -> Rows:
    yield from with_class_names(next(rows), features, rows)


def _of_file(
    place: str, part: str, given: File, unpacker: Unpacker, reading: ReadOptions
) -> Iterator[Piece]:
    every = [*unpacker.unpack(given)]
    if len(every) > 1:  # An archive's own name is no split and no class.
        every = [replace(x, place=PurePath(*x.place.parts[1:])) for x in every]
    files = [*filter(is_data, every)] if len(every) > 1 else every
    _check_size(given.name, files, reading)
    if len(files) != 1 or not is_workbook(files[0]):
        # Any other part of a lone table would be the whole of it again.
        is_lone = len(every) == 1 and every[0].name == given.name
        if is_lone and part not in ("", "train"):
            raise UsageError(f"{given} has no sheets or splits, so it has no #{part}.")
        files = files if is_lone else files_of_split(given.name, files, part)
        if len(every) != 1:
            yield from folder_pieces(given.name, every, files, [], reading)
            return
    [file], reading = files, replace(reading, sheet=part)
    if not (reader := find_reader(file, reading)):
        raise UsageError(f"Cannot tell the format of {file}. Use one of: {', '.join(READERS)}.")
    if reader is plain_rows and file.suffix != ".txt":
        reading.notes.append(
            f"{file}: each line is read as a text. If it is a table, name it .csv."
        )
    yield Piece(
        place, reader(replace(file, name=given.name) if is_workbook(file) else file, reading)
    )


def _check_size(name: str, files: list[File], reading: ReadOptions) -> None:
    if reading.whole:
        check_size(name, sum(file.size for file in files), MOST_BYTES, TRAIN_ON_LESS)


def _named_rows(piece: Piece) -> Rows:
    with _naming(piece.name):
        yield from piece.rows


@contextlib.contextmanager
def _naming(place: object) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # Arrow's, openpyxl's, the Hub's and the disk's share no base.
        raise UsageError(f"Cannot read {place}: {error.__cause__ or error}") from error
