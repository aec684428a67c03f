"""A text file's lines, in whichever encoding it was saved."""

import codecs
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxuda.data import limits
from jaxuda.errors import UsageError

# UTF-32's first, since one of its marks begins like UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_ACCENTED = re.compile("[^\0-\x7f\udc80-\udcff]")
_NAME_IT = "Save it as UTF-8, or name its encoding with --config.data.encoding=NAME"


def find_encoding(path: Path, given: str, note: Callable[[str], None]) -> str:
    """`given` is for a file that has no byte-order mark and is not UTF-8."""
    with path.open("rb") as file:
        start = file.read(4)
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    first_bad, accented = 0, False
    for number, line in enumerate(_raw_lines(path, "utf-8"), start=1):
        first_bad = first_bad or (number if _UNDECODED.search(line) else 0)
        accented = accented or bool(_ACCENTED.search(line))
    # A file that is UTF-8 in part is damaged, and `lines` says where.
    if not first_bad or (accented and not given):
        return "utf-8"
    if not given:
        note(
            f"{path} is not UTF-8 (see line {first_bad}), and is read as Windows' cp1252. "
            "If that garbles it, name its encoding with --config.data.encoding=NAME."
        )
    return given or "cp1252"


def lines(path: Path, encoding: str) -> Iterator[str]:
    """With their ends, as the csv module needs them."""
    for number, line in enumerate(_raw_lines(path, encoding), start=1):
        if bad := _UNDECODED.search(line):
            cause = "there is a NUL byte" if bad[0] == "\0" else f"this is not {encoding}"
            raise UsageError(f"{path}, line {number}: {cause}. {_NAME_IT}, such as utf-16-le.")
        yield line


def _raw_lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            read = functools.partial(file.readline, limits.LINE + 1)
            for number, line in enumerate(iter(read, ""), start=1):
                if len(line) > limits.LINE and path.suffix.lower() != ".json":
                    raise UsageError(f"{path}, line {number}: over {limits.LINE:,} characters.")
                yield line
    except (LookupError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path} as {encoding} ({error}). {_NAME_IT}.") from None
