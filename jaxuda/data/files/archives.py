"""Unpacks compressed files and archives, so that every reader sees a plain file."""

import bz2
import gzip
import io
import itertools
import lzma
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from jaxuda.data.files.reading import MOST_NESTING, File
from jaxuda.errors import UsageError

# Text shrinks to a third or a tenth. What grows far more is no data, and could fill the disk.
MOST_GROWTH, ALWAYS_UNPACKED = 100, 2**28
MOST_FILES = 2_000_000
_BLOCK = 2**22


def _zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(str(path), compression="zstd")


# By suffix: how a file starts, and what opens it.
_COMPRESSED: dict[str, tuple[bytes, Callable[[Path], Any]]] = {
    ".gz": (rb"\x1f\x8b", gzip.open),
    ".bz2": (rb"BZh\d(1AY&SY|\x17rE8P)", bz2.open),
    ".xz": (rb"\xfd7zXZ", lzma.open),
    ".zst": (rb"\x28\xb5\x2f\xfd", _zstandard),
}
PACKED = (*_COMPRESSED, ".tgz", ".zip", ".tar")


def is_workbook(file: File) -> bool:
    if not (file.head(4) == b"PK\3\4" and zipfile.is_zipfile(file.path)):
        return False
    with zipfile.ZipFile(file.path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def check_growth(name: object, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, MOST_GROWTH * packed):
        raise UsageError(
            f"{name} unpacks to over {MOST_GROWTH} times its size and over {ALWAYS_UNPACKED:,} "
            "bytes, which is the limit. If it is meant to, unpack it first or save it as CSV."
        )


class Unpacker:
    """Into a scratch folder, under names of its own, so that no archive decides where."""

    def __init__(self, scratch: Callable[[], Path]) -> None:
        self._scratch, self._numbers = scratch, itertools.count()

    def unpack(self, file: File) -> Iterator[File]:
        """The file itself, or all that it holds."""
        self._outer, self._written = file, 0
        return self._unpack(file, 0)

    def _unpack(self, file: File, depth: int) -> Iterator[File]:
        if depth > MOST_NESTING:
            raise UsageError(
                f"{self._outer} has archives that are nested over {MOST_NESTING} deep."
            )
        if (inner := self._contents(file)) is None:
            yield file
            return
        for one in inner:
            yield from self._unpack(one, depth + 1)

    def _contents(self, file: File) -> list[File] | None:
        # By content, since a browser may unpack a download and leave its name.
        head, bare = (
            file.head(512),
            file.place.with_suffix("") if file.suffix in PACKED else file.place,
        )
        for mark, opener in _COMPRESSED.values():
            if re.match(mark, head):
                with opener(file.path) as packed:
                    return [File(self._copy(packed), file.name, bare)]
        if head[257:263] in (b"ustar\0", b"ustar "):
            with tarfile.open(file.path) as tar:
                entries = (x for x in itertools.islice(tar, MOST_FILES + 1) if not x.isdir())
                # A link or a device becomes an empty file, which a note then names.
                members = [
                    (x.name, partial(tar.extractfile, x) if x.isfile() else io.BytesIO)
                    for x in entries
                ]
                return self._members(file, bare, members)
        if head.startswith(b"PK") and file.suffix in ("", ".zip") and zipfile.is_zipfile(file.path):
            if is_workbook(file):
                return None
            with zipfile.ZipFile(file.path) as archive:
                parts = [x for x in archive.infolist() if not x.is_dir()]
                check_growth(file, file.size, sum(x.file_size for x in parts))
                return self._members(
                    file, bare, [(x.filename, partial(archive.open, x)) for x in parts]
                )
        if file.suffix in (".zip", ".tar"):
            raise UsageError(f"{file} is cut short, or is no archive. Copy it again.")
        return [File(file.path, file.name, bare)] if file.suffix in PACKED else None

    def _members(self, file: File, folder: PurePath, members: list[tuple[str, Any]]) -> list[File]:
        if len(members) > MOST_FILES:
            raise UsageError(f"{file} holds over {MOST_FILES:,} files, which is the limit.")
        found = []
        for name, opener in sorted(members, key=lambda member: member[0]):
            within = PurePath(name.replace("\\", "/").lstrip("/"))
            with opener() as packed:
                # A lone table stands in its archive's place.
                place = folder.parent / within if len(members) == 1 else folder / within
                found.append(File(self._copy(packed), f"{file}/{within}", place))
        return found

    def _copy(self, packed: IO[bytes]) -> Path:
        path = self._scratch() / str(next(self._numbers))
        with path.open("wb") as copy:
            while block := packed.read(_BLOCK):
                self._written += len(block)
                check_growth(self._outer, self._outer.size, self._written)
                copy.write(block)
        return path
