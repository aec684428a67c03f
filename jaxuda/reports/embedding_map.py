"""A map of the documents' vectors by domain and by class, as in FEUDA's Figures 4 and 5."""

import importlib.util
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxuda.data.domains import in_reading_order
from jaxuda.errors import UsageError
from jaxuda.reports.plots import add_legend

_NEIGHBOURS = 15
_FEWEST_POINTS = 4
_MOST_COLOURS = 10  # More cannot be told apart.
_LONGEST_NAME = 30
_ROLES = ("source", "#333333", "o"), ("target", "#e6007e", "x")


class Points(NamedTuple):
    """One domain's documents."""

    name: str
    vectors: Float[np.ndarray, "rows width"]
    labels: Sequence[str]
    predicted: bool  # Whether `labels` are the model's.


def check_installed() -> None:
    if importlib.util.find_spec("umap") is None:
        raise UsageError('report.embedding_map needs UMAP. Run: pip install "jaxuda[umap]"')


def lay_out(sides: Sequence[Points], umap: bool) -> list[Points]:
    """The same points in a plane: by UMAP, or else by their two principal components."""
    vectors = np.concatenate([side.vectors for side in sides])
    # UMAP fails on very few, and there is no shape to keep.
    places = _umap(vectors) if umap and len(vectors) >= _FEWEST_POINTS else _principal(vectors)
    parts = np.split(places, np.cumsum([len(side.vectors) for side in sides])[:-1])
    return [side._replace(vectors=part) for side, part in zip(sides, parts, strict=True)]


def _principal(vectors: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows 2"]:
    centred = vectors - vectors.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, :-3:-1]


def _umap(vectors: Float[np.ndarray, "rows width"]) -> Float[np.ndarray, "rows 2"]:
    import umap

    neighbours = min(_NEIGHBOURS, len(vectors) - 1)
    # The layout is named, because UMAP's default is about to change.
    repeatable = {"random_state": 0, "n_jobs": 1, "compatibility_layout": True}
    reducer = umap.UMAP(n_neighbors=neighbours, metric="cosine", **repeatable)
    return reducer.fit_transform(vectors)


def draw_map(sides: Sequence[Points], title: str) -> Any:
    """A matplotlib figure of two panels, which show the same points. The target's come last."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), dpi=130, layout="constrained")
    figure.suptitle(title, parse_math=False)
    by_domain, by_class = figure.subplots(1, 2)
    names, counts = np.unique([x for side in sides for x in side.labels], return_counts=True)
    shown = in_reading_order(names[np.argsort(-counts, kind="stable")[:_MOST_COLOURS]])
    colours = {name: f"C{index}" for index, name in enumerate(shown)}

    domains = []
    for side, (role, colour, marker) in zip(sides, _ROLES[-len(sides) :], strict=True):
        xy = side.vectors
        style = {"s": 14, "marker": marker, "alpha": 0.7, "linewidths": 0.8}
        by_domain.scatter(*xy.T, color=colour, **style)
        by_class.scatter(*xy.T, c=[colours.get(x, "lightgrey") for x in side.labels], **style)
        domains.append((f"{role}: {_short(side.name)}", colour, marker))
    classes = [(_short(name), colour, "s") for name, colour in colours.items()]
    if len(names) > len(shown):
        classes.append(("all others", "lightgrey", "s"))
    _finish(by_domain, "By domain", domains)
    remark = " (the target's are predicted)" if sides[-1].predicted else ""
    _finish(by_class, f"By class{remark}", classes)
    return figure


def _finish(axes: Any, title: str, entries: list[tuple[str, str, str]]) -> None:
    from matplotlib.lines import Line2D

    axes.set(title=title, xticks=[], yticks=[])
    marks = [(name, Line2D([], [], color=c, marker=m, linestyle="")) for name, c, m in entries]
    add_legend(axes, marks, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=1 + (len(marks) > 3))


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
