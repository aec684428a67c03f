"""A prompt's template, and the columns of text that a config reads."""

import re
from collections.abc import Sequence

from jaxuda.config.schema import Config
from jaxuda.errors import UsageError

COLUMN_KEYS = ("data.text_column", "data.pair_column")
# Those that say how a file is laid out, which may differ from one file to the next.
READING_KEYS = (
    *COLUMN_KEYS,
    "data.header_row",
    "data.separator",
    "data.encoding",
    "data.one_text_per_line",
    "data.one_text_per_file",
)

_MARK = re.compile(r"(\{\{|\}\}|\{[^{}]+\})")


def escape(literal: str) -> str:
    return literal.replace("{", "{{").replace("}", "}}")


class Template:
    """Text with `{column}` slots. `{{` and `}}` are braces, and what fills a slot is never read."""

    def __init__(self, template: str) -> None:
        self.pieces: list[str | int] = []  # Literal text, or an index into `names`.
        self.names: list[str] = []
        for index, piece in enumerate(_MARK.split(template)):
            if index % 2 == 0 or piece in ("{{", "}}"):
                self.pieces.append(piece[0] if index % 2 else piece)
                continue
            if (name := piece[1:-1]) not in self.names:
                self.names.append(name)
            self.pieces.append(self.names.index(name))
        if not self.names:
            raise UsageError(
                f"prompt.template must hold {{text}} or another column's name in braces, "
                f"but is {template!r}."
            )

    def wrap(self, before: str, after: str) -> None:
        self.pieces = [*filter(None, [before]), *self.pieces, *filter(None, [after])]

    def fill(self, values: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
        """The text with a value for each of `names`, and where each slot's value lies in it."""
        whole, spans = "", []
        for piece in self.pieces:
            start = len(whole)
            whole += piece if isinstance(piece, str) else values[piece]
            if isinstance(piece, int):
                spans.append((start, len(whole)))
        return whole, spans


def text_columns(config: Config, usual: tuple[str, ...] = ("text",)) -> tuple[str, ...]:
    """The columns of an example's text. `usual` are those of data that has names of its own."""
    data = config.data
    keyed = usual
    if data.text_column != "text" or data.pair_column:
        keyed = tuple(filter(None, (data.text_column, data.pair_column)))
    columns = keyed
    if config.prompt.template:
        aliases = dict(zip(("text", "pair"), keyed, strict=False))
        columns = tuple(aliases.get(name, name) for name in Template(config.prompt.template).names)
        for slot, column in (("text", data.text_column), ("pair", data.pair_column)):
            if column not in ("", "text", *columns):
                raise UsageError(
                    f"data.{slot}_column is set, but prompt.template has no {{{slot}}}."
                )
    if data.label_column in columns:
        raise UsageError(
            f"The column {data.label_column!r} holds the labels, so the model must not read it. "
            "Take it out of prompt.template, data.text_column and data.pair_column."
        )
    return columns
