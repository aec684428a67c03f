"""Gives each label one spelling, however its rows write it."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")


def tidy(label: str) -> str:
    """With single spaces, and 1 for 1.0."""
    spaced = " ".join(unicodedata.normalize("NFC", label).split())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(spaced)) else spaced


def label_key(label: str) -> str:
    return re.sub(r"^\+(?=\d+$)", "", tidy(label)).casefold()


def spellings(labels: Iterable[str], notes: list[str]) -> dict[str, str]:
    """For each of `labels`, the commonest way in which it is written. Lower case wins a tie."""
    counts, forms = Counter(labels), defaultdict[str, Counter[str]](Counter)
    for label, count in counts.items():
        forms[label_key(label)][tidy(label)] += count
    chosen = {key: max(ways, key=lambda way: (ways[way], way)) for key, ways in forms.items()}
    for key, ways in forms.items():
        if len(ways) > 1:
            notes.append(f"{sorted(ways)} are taken to be the same, {chosen[key]!r}.")
    return {label: chosen[label_key(label)] for label in counts}
