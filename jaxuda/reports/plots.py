"""A sweep's figures, of the kinds that the papers draw: bars, curves over a key, and gains."""

import io
import math
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jaxuda.reports.scoreboard import SOURCE, TARGET, Arm, Scoreboard, Spread
from jaxuda.reports.tables import METRIC_NAMES, about_marks, marked

Series = Mapping[str, Sequence[Spread | None]]  # By name, with a value at each place on the axis.

_MARKERS = "osD^vP"


def figures(board: Scoreboard) -> dict[str, bytes]:
    """PNG files, by name."""
    import matplotlib

    if not (sides := [side for side in (SOURCE, TARGET) if board.has(side)]):
        return {}
    with matplotlib.rc_context({"text.parse_math": False}):  # A dollar in a name stays a dollar.
        drawn = {"scores": _scores(board, sides)}
        if board.has(TARGET) and len(board.pairs) > 1:
            drawn["pairs"] = _pairs(board)
        if any(board.comparison(arm) for arm in board.arms):
            drawn["differences"] = _differences(board)
        if any(entry.curve for entry in board.entries):
            drawn["curves"] = _over_steps(board, sides)
        for key in dict.fromkeys(key for arm in board.arms for key, _ in arm.settings):
            drawn[f"by_{key}"] = _over_key(board, key, sides)
        return {f"{name}.png": as_png(figure) for name, figure in drawn.items()}


def as_png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def _scores(board: Scoreboard, sides: list[str]) -> Any:
    """FEUDA's Figure 1."""
    figure, [axes] = _figure(board, _where(board), max(7, 2 + 0.3 * len(board.arms) * len(sides)))
    series = {marked(arm): [board.spread(arm, side) for side in sides] for arm in board.arms}
    _legend(figure, _bars(axes, [side.capitalize() for side in sides], series))
    return figure


def _pairs(board: Scoreboard) -> Any:
    width = min(24, max(7, 2 + 0.13 * (len(board.arms) + 1) * len(board.pairs)))
    figure, [axes] = _figure(board, "On each target", width)
    series = {
        marked(a): [board.spread(a, TARGET, pair) for pair in board.pairs] for a in board.arms
    }
    _legend(figure, _bars(axes, board.pairs, series))
    return figure


def _over_key(board: Scoreboard, key: str, sides: list[str]) -> Any:
    """Curves over numbers, as in both papers' Figure 2. Otherwise bars, as in FEUDA's Figure 3."""
    lines: dict[str, dict[str | None, Arm]] = {}
    for one in board.arms:
        lines.setdefault(marked(one, but=key), {})[dict(one.settings).get(key)] = one
    values = list(dict.fromkeys(v for line in lines.values() for v in line if v is not None))
    if numeric := all(map(_is_number, values)):
        values.sort(key=float)
    figure, panels = _figure(board, _where(board), 5.5 * len(sides), len(sides))
    for axes, side in zip(panels, sides, strict=True):
        # An arm that the key does not vary stands at every value.
        series = {
            name: [
                (arm := line.get(v) or line.get(None)) and board.spread(arm, side) for v in values
            ]
            for name, line in lines.items()
        }
        level = [name for name, line in lines.items() if None in line]
        handles = _curves(axes, values, series, level) if numeric else _bars(axes, values, series)
        axes.set(title=side.capitalize(), xlabel=key)
    _legend(figure, handles)
    return figure


def _over_steps(board: Scoreboard, sides: list[str]) -> Any:
    arms = [arm for arm in board.arms if any(run.curve for run in board.runs(arm))]
    figure, panels = _figure(board, _where(board), 5.5 * len(sides), len(sides))
    handles = {}
    for axes, side in zip(panels, sides, strict=True):
        for index, arm in enumerate(arms):
            steps = sorted({step for run in board.runs(arm) for step in run.curve})
            means, errors = _arrays([board.spread_at(arm, side, step) for step in steps])
            style = {"color": _colour(index), "marker": _MARKERS[index % len(_MARKERS)], "ms": 4}
            [handles[marked(arm)]] = axes.plot(steps, means, **style)
            axes.fill_between(
                steps, means - errors, means + errors, color=_colour(index), alpha=0.15, lw=0
            )
        axes.set(title=side.capitalize(), xlabel="Step of the stage that trained the model")
        axes.xaxis.get_major_locator().set_params(integer=True)
    _legend(figure, handles)
    return figure


def _differences(board: Scoreboard) -> Any:
    found = {arm: one for arm in board.arms if (one := board.comparison(arm))}
    title = f"Difference from {board.baseline}, with its 95% interval over {board.unit}"
    figure, [axes] = _figure(board, title, 8, height=1.8 + 0.4 * len(found))
    for place, (arm, one) in enumerate(found.items()):
        each = [c.difference for pair in board.pairs if (c := board.comparison(arm, pair))]
        if len(board.pairs) > 1:
            axes.scatter(each, [place + 0.2] * len(each), marker="|", color="grey")
        half = one.interval[1] - one.difference if one.interval else None
        axes.errorbar(one.difference, place, xerr=half, fmt="o", color="C0", capsize=4)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(found)), [textwrap.fill(marked(arm), 40) for arm in found])
    strokes = ". A grey stroke is one pair" if len(board.pairs) > 1 else ""
    label = f"Points of target {METRIC_NAMES[board.metric]}{strokes}"
    axes.set(xlabel=label, ylabel="", ylim=(len(found) - 0.4, -0.6))
    return figure


def _bars(axes: Any, groups: Sequence[str], series: Series) -> dict[str, Any]:
    width, handles = 0.8 / len(series), {}
    for index, (name, spreads) in enumerate(series.items()):
        means, errors = _arrays(spreads)
        places = np.arange(len(groups)) + (index + 0.5) * width - 0.4
        style = {
            "color": _colour(index),
            "edgecolor": "white",
            "hatch": "//" if "†" in name else "",
        }
        handles[name] = axes.bar(places, means, width, yerr=errors, ecolor="#333333", **style)
        if len(series) * len(groups) <= 24:
            labels = ["" if math.isnan(mean) else f"{mean:.1f}" for mean in means]
            axes.bar_label(handles[name], labels, fontsize=8, padding=1)
    crowded = sum(map(len, groups)) > 45
    slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axes.set_xticks(range(len(groups)), [group[-40:] for group in groups], **slant)
    axes.set_xlim(-0.55, len(groups) - 0.45)
    axes.margins(y=0.08)
    return handles


def _curves(axes: Any, values: Sequence[str], series: Series, level: list[str]) -> dict[str, Any]:
    x, handles = np.array(values, float), {}
    for index, (name, spreads) in enumerate(series.items()):
        means, errors = _arrays(spreads)
        style = (
            {"linestyle": "--"} if name in level else {"marker": _MARKERS[index % len(_MARKERS)]}
        )
        [handles[name]] = axes.plot(x, means, color=_colour(index), **style)
        axes.fill_between(x, means - errors, means + errors, color=_colour(index), alpha=0.15, lw=0)
    if x.min() > 0 and x.max() >= 100 * x.min():
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(x, [f"{number:g}" for number in x])
    return handles


def _figure(
    board: Scoreboard, title: str, width: float, panels: int = 1, height: float = 4.8
) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    bound = "".join(f"\n{note}" for note in about_marks(board))
    if missing := sum(entry.status != "finished" for entry in board.entries):
        title += f"\nWithout {missing} of {len(board.entries)} runs, which failed or are unfinished"
    figure.suptitle(title + bound, fontsize=10)
    [row] = figure.subplots(1, panels, squeeze=False)
    spread = (
        f", ± the standard deviation of {len(board.seeds)} seeds" if len(board.seeds) > 1 else ""
    )
    row[0].set_ylabel(textwrap.fill(f"Percent {METRIC_NAMES[board.metric]}{spread}", 36))
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row


def _legend(figure: Any, handles: Mapping[str, Any]) -> None:
    longest = max(map(len, handles))
    columns = max(1, min(len(handles), int(figure.get_figwidth() / (0.7 + 0.075 * longest))))
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(handles) / columns))
    add_legend(figure, handles.items(), loc="outside lower center", ncols=columns, fontsize=9)


def add_legend(owner: Any, entries: Collection[tuple[str, Any]], **options: Any) -> None:
    """Of names and their handles, on a figure or on axes."""
    legend = owner.legend([x for _, x in entries], ["x"] * len(entries), frameon=False, **options)
    # Set afterwards, so that a name with a dollar sign or a leading underscore stays text.
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)


def _where(board: Scoreboard) -> str:
    return board.pairs[0] if len(board.pairs) == 1 else f"The mean over {len(board.pairs)} pairs"


def _arrays(spreads: Sequence[Spread | None]) -> np.ndarray:
    return np.array([spread or (None, None) for spread in spreads], float).T


def _colour(index: int) -> Any:
    import matplotlib

    # The ten strong colours, then their pale twins.
    return matplotlib.colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
