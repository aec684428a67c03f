"""What the readers of files share."""

from dataclasses import dataclass, field
from typing import NamedTuple

SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Reading:
    """What a reader is told, and what it has to say."""

    wanted: tuple[str, ...] = ("text", "label")  # Names of columns, the text's first.
    encoding: str = ""
    separator: str = ""
    header_row: int | None = None
    notes: list[str] = field(default_factory=list)


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)
