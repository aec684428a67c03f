"""A domain's texts and labels, taken from a table's columns."""

import hashlib
import json
import logging
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxuda.data.tables import Table
from jaxuda.data.texts import Text, from_parts, parts
from jaxuda.errors import UsageError

logger = logging.getLogger(__name__)

UNLABELLED = ""
_NO_LABEL = "-1"  # How many data sets mark a hidden label.


@dataclass(frozen=True)
class Domain:
    name: str
    texts: tuple[Text, ...]
    labels: tuple[str, ...]  # UNLABELLED where a text has none.

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Iterable[int]) -> "Domain":
        rows = list(rows)
        texts, labels = tuple(self.texts[i] for i in rows), tuple(self.labels[i] for i in rows)
        return Domain(self.name, texts, labels)

    def labelled(self) -> "Domain":
        return self.take(row for row, label in enumerate(self.labels) if label != UNLABELLED)

    def checksum(self) -> str:
        """Of the content, so that it survives a move or a change of file format."""
        return hashlib.sha256(json.dumps([self.texts, self.labels]).encode()).hexdigest()


def pool(domains: Sequence[Domain]) -> Domain:
    return Domain(
        name=" + ".join(domain.name for domain in domains),
        texts=tuple(text for domain in domains for text in domain.texts),
        labels=tuple(label for domain in domains for label in domain.labels),
    )


def read_texts(table: Table, columns: Sequence[str]) -> tuple[Text, ...]:
    keys = "data.text_column", *["data.pair_column"] * len(columns)
    cells = [_cells(table, column, key) for column, key in zip(columns, keys, strict=False)]
    texts = tuple(map(from_parts, zip(*cells, strict=True)))
    if empty := sum(not all(map(str.strip, parts(text))) for text in texts):
        logger.warning("%s: %d of %d texts are empty or missing.", table.name, empty, len(texts))
    return texts


def read_source(table: Table, columns: Sequence[str], label_column: str) -> Domain:
    texts = _nonempty_texts(table, columns)
    labels = tuple(label.strip() for label in _cells(table, label_column, "data.label_column"))
    if UNLABELLED in labels:
        raise UsageError(
            f"{table.name} has {labels.count(UNLABELLED)} rows with no label, the first of them "
            f"data row {labels.index(UNLABELLED) + 1}. Label them, or remove them."
        )
    return Domain(table.name, texts, labels)


def read_target(
    table: Table, columns: Sequence[str], label_column: str, classes: Sequence[str]
) -> Domain:
    """A target needs no labels. Those that it has serve only to score the predictions."""
    texts = _nonempty_texts(table, columns)
    labels = [UNLABELLED] * len(texts)
    if label_column in table.columns:
        labels = [label.strip() for label in _cells(table, label_column, "data.label_column")]
    # pandas writes whole numbers as floats once one of them is missing.
    whole = {f"{label}.0": label for label in (*classes, _NO_LABEL) if f"{label}.0" not in classes}
    labels = [whole.get(label, label) for label in labels]
    if _NO_LABEL not in classes or set(labels) <= {_NO_LABEL, UNLABELLED}:
        labels = [UNLABELLED if label == _NO_LABEL else label for label in labels]
    for row, label in enumerate(labels, start=1):
        if label != UNLABELLED and label not in classes:
            raise UsageError(
                f"{table.name}, data row {row}: the label {label!r} is not among the source's, "
                f"{list(classes)}. Correct it or empty it: a target needs no labels."
            )
    return Domain(table.name, texts, tuple(labels))


def _nonempty_texts(table: Table, columns: Sequence[str]) -> tuple[Text, ...]:
    texts = read_texts(table, columns)
    for index, column in enumerate(columns):
        if not any(parts(text)[index].strip() for text in texts):
            raise UsageError(f"{table.name} has no text in its column {column!r}.")
    return texts


def _cells(table: Table, column: str, key: str) -> list[str]:
    if column not in table.columns:
        raise UsageError(
            f"{table.name} has no column {column!r}. Its columns are {list(table.columns)}. "
            f"Rename one, or name it with --config.{key}=NAME"
            + ("." if key == "data.label_column" else " or in prompt.template.")
        )
    cells = []
    for row, value in enumerate(table.columns[column], start=1):
        try:
            cells.append(_as_text(value))
        except ValueError as error:
            raise UsageError(f"{table.name}, data row {row}, column {column!r}: {error}.") from None
    return cells


def _as_text(value: Any) -> str:
    """Only a missing value is missing: "null" and "NA" are text."""
    if isinstance(value, str):
        value.encode()  # Half of a surrogate pair would fail much later, in the tokenizer.
        return str(value)
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value)
    if isinstance(value, numbers.Real):
        # One missing value turns a column of 0 and 1 into floats.
        return str(value).removesuffix(".0")
    raise ValueError(f"expected text, but found a value of type {type(value).__name__}")
