"""An example's text, which may have several parts, such as a premise and a hypothesis."""

from collections.abc import Sequence

Text = str | tuple[str, ...]


def parts(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


def from_parts(pieces: Sequence[str]) -> Text:
    return pieces[0] if len(pieces) == 1 else tuple(pieces)


def joined(text: Text) -> str:
    return " ".join(parts(text))


def shorten(lengths: Sequence[int], room: int) -> list[int]:
    """The tokens that each part keeps, so that all fit in `room`. The longest gives way first."""
    kept = list(lengths)
    by_length = sorted(range(len(kept)), key=kept.__getitem__)
    for done, part in enumerate(by_length):
        kept[part] = min(kept[part], max(room, 0) // (len(kept) - done))
        room -= kept[part]
    return kept
