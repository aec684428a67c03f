"""The errors that a user is meant to read, and the wording that messages share."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import TypeVar

T = TypeVar("T")


class UsageError(ValueError):
    """A mistake in the input or the config. The message names the cause and the fix."""


class DivergedError(RuntimeError):
    """Training met a loss or a parameter that is not finite."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `known`, with the nearest one if any is near."""
    choices = list(known)
    if near := difflib.get_close_matches(name, choices, n=1):
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {near[0]!r}?")
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {', '.join(choices)}.")


def number_of(count: int, one: str, several: str) -> str:
    """The count, and the words that agree with it: "1 row is", or "2 rows are"."""
    return f"{count} {one if count == 1 else several}"


def by_suffix(path: PurePath, formats: Mapping[str, T]) -> T:
    """What `formats` has for the file's suffix."""
    if (suffix := path.suffix.lower()) not in formats:
        raise UsageError(f"Cannot tell the format of {path}. Use one of: {', '.join(formats)}.")
    return formats[suffix]


def nearest(name: str, known: Iterable[str]) -> str:
    """A question that offers up to three of `known`, or nothing if none is near."""
    spelt = {one.casefold(): one for one in known}
    near = difflib.get_close_matches(name.casefold(), spelt, n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(repr(spelt[one]) for one in near)}?" if near else ""
