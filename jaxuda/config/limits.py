"""Refuses a config that could not end, or that asks for one run twice. docs/limits.md has more.

This is no part of `freeze`, so that a folder opens whatever values its release accepted.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jaxuda.config.freeze import flatten, freeze
from jaxuda.config.schema import KEYS, Config
from jaxuda.errors import UsageError

MOST_RUNS = 10_000


def check_limits(config: Config, stored: Config | None = None) -> None:
    """A value that the `stored` config has too is let through."""
    old = flatten(stored) if stored else {}
    new = {key: value for key, value in flatten(config).items() if old.get(key, ...) != value}
    _check_values(new)
    if not any(key.startswith("sweep.") for key in new):
        return
    sweep = config.sweep
    axes: dict[str, Sequence[Any]] = {
        f"sweep.{x}": getattr(sweep, x) for x in ("methods", "pairs", "seeds")
    }
    runs = max(len(sweep.methods) + len(sweep.variants), 1)
    runs *= math.prod(len(x) or 1 for x in (sweep.pairs, sweep.seeds, *sweep.grid.values()))
    if runs > MOST_RUNS:
        raise UsageError(f"The sweep has {runs:,} runs, and the limit is {MOST_RUNS:,}.")
    for key, values in sweep.grid.items():
        axes[f"sweep.grid's {key}"] = typed = [flatten(freeze({key: x}))[key] for x in values]
        for value in typed:
            _check_values({key: value})
    for changes in sweep.variants.values():
        _check_values(flatten(freeze(changes)))
    for name, axis in axes.items():
        twice = [value for value, count in Counter(map(repr, axis)).items() if count > 1]
        if twice and name.partition("'")[0] in new:
            raise UsageError(f"{name} has {twice[0]} twice. Keep one.")


def _check_values(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        most, is_list = KEYS[key].most if key in KEYS else None, isinstance(value, tuple)
        if most and value is not None and (len(value) if is_list else value) > most:
            what = f"has {len(value):,} values" if is_list else f"is {value:,}"
            raise UsageError(f"Config key {key} {what}, and the limit is {most:,}.")
