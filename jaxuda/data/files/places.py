"""The rows at a place that a user names: a file, an archive, a folder or a data set."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from jaxuda.data.files.archives import PACKED, Unpacker
from jaxuda.data.files.arrow import HUB, TRAIN_ON_LESS, data_set_rows, is_data_set
from jaxuda.data.files.folders import Piece, folder_pieces, is_data, walk
from jaxuda.data.files.formats import READERS, find_reader
from jaxuda.data.files.reading import MOST_BYTES, File, ReadOptions, Rows, check_size
from jaxuda.data.files.text_lines import plain_rows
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
    path, left_out = Path(name).expanduser(), list[str]()
    if name.startswith(HUB) or (path.is_dir() and (is_data_set(path) or "/" in part)):
        yield Piece(place, data_set_rows(name, part, reading))
        return
    if path.is_dir() and not reading.detect_format:
        reading.notes.append(
            f"{name} is read as 0.1.0 read it, which may leave files out: see data.detect_format."
        )
        yield Piece(place, data_set_rows(name, part, reading))
        return
    if not path.is_dir() and not path.is_file():
        raise UsageError(f"{place} {'is no regular file' if path.exists() else 'does not exist'}.")
    found = walk(path, name, left_out) if path.is_dir() else [File(path, name, PurePath(path.name))]
    files: list[File] = []
    for file in found:
        with _naming(file):
            files += unpacker.unpack(file) if is_data(file) or not path.is_dir() else [file]
    if reading.whole:
        tables = (x for x in files if len(files) == 1 or x.suffix in READERS)
        check_size(name, sum(file.size for file in tables), MOST_BYTES, TRAIN_ON_LESS)
    if path.is_dir() or len(files) != 1:
        yield from folder_pieces(name, files, part, left_out, reading)
        return
    [file], reading = files, replace(reading, sheet=part)
    if not (reader := find_reader(file, reading)):
        raise UsageError(f"Cannot tell the format of {file}. Use one of: {', '.join(READERS)}.")
    if reader is plain_rows and file.suffix != ".txt":
        reading.notes.append(
            f"{file}: each line is read as a text. If it is a table, name it .csv."
        )
    yield Piece(place, reader(file, reading))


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
