"""Checks the rows that a method chose for a stream, with their labels, weights and values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxuda.data.batches.examples import LABEL, PAIR_START
from jaxuda.data.domains import Text
from jaxuda.errors import UsageError, unknown


class NoRowsError(UsageError):
    """A method chose none, as when no text passes its threshold."""


class Rows(NamedTuple):
    texts: tuple[Text, ...]
    labels: np.ndarray | None  # Indices of classes.
    chances: np.ndarray | None
    values: dict[str, np.ndarray]


def choose_rows(
    classes: Sequence[str],
    texts: Sequence[Text],
    labels: Any = None,
    rows: Any = None,
    weights: Any = None,
    values: Mapping[str, Any] | None = None,
) -> Rows:
    """`rows` are indices or a mask. All else has an entry for each of the `texts`."""
    texts = as_texts(texts)
    chosen = np.arange(len(texts))
    if rows is not None:
        chosen = chosen[np.asarray(rows)] if len(rows) else chosen[:0]
    if not len(chosen):
        raise NoRowsError("A stream needs at least one row, and none was chosen.")

    def column(name: str, given: Any) -> np.ndarray:
        if (array := np.asarray(given)).shape[:1] != (len(texts),):
            raise UsageError(
                f"{name} needs an entry for each of the {len(texts)} texts, "
                f"but has the shape {array.shape}."
            )
        return array[chosen]

    arrays = {name: column(f"values[{name!r}]", x) for name, x in (values or {}).items()}
    for name, array in arrays.items():
        if name in (LABEL, PAIR_START) or array.dtype.kind not in "biuf":
            raise UsageError(f"values[{name!r}] must be numbers, under a name of its own.")
    return Rows(
        tuple(texts[row] for row in chosen),
        None if labels is None else _indices(column("labels", labels), classes),
        None if weights is None else _chances(column("weights", weights)),
        {name: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for name, x in arrays.items()},
    )


def as_texts(given: Any) -> tuple[Text, ...]:
    texts = () if isinstance(given, str) else tuple(given)
    if isinstance(given, str) or not all(isinstance(text, str | tuple) for text in texts):
        raise UsageError("Give a list of texts, such as task.target_texts or task.source.texts.")
    return texts


def _indices(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    if labels.ndim == 1 and labels.dtype.kind in "OU":
        places = {name: index for index, name in enumerate(classes)}
        if strangers := set(labels.tolist()) - places.keys():
            raise unknown("label", str(min(strangers)), classes)
        return np.array([places[label] for label in labels.tolist()], np.int32)
    if (
        labels.ndim > 1
        or labels.dtype.kind not in "iu"
        or not np.isin(labels, range(len(classes))).all()
    ):
        raise UsageError(
            f"labels are names, or indices from 0 to {len(classes) - 1}. Leave a text out with "
            "rows=, and give soft labels as values=."
        )
    return labels.astype(np.int32)


def _chances(weights: np.ndarray) -> np.ndarray:
    weights = weights.astype(np.float64)
    if weights.ndim > 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise UsageError("weights needs a finite number of 0 or more for each text.")
    if not (total := weights.sum()):
        raise NoRowsError("A stream needs a row with a weight above 0.")
    # Those that sum to 1 already keep their bits, which stages' fingerprints hold.
    return weights if abs(total - 1) < 1e-9 else weights / total
