"""The runs that a config asks for."""

import itertools
from typing import Any, NamedTuple
from urllib.parse import quote

from jaxuda.config.checking import flatten, freeze
from jaxuda.config.schema import Config
from jaxuda.errors import UsageError

# A sweep's runs share one backbone and one set of data.
_SECTIONS = ("alignment.", "cepc.", "feuda_joint.", "masking.", "task_vectors.", "train.")
_SWEEPABLE = (*_SECTIONS, "data.best_source", "data.shots", "data.unlabelled_shots")


class Cell(NamedTuple):
    config: Config
    swept: dict[str, Any]  # Its values of the keys of `sweep.grid`.


def cells(config: Config) -> dict[str, Cell]:
    """Each run, by the name of its folder within the work folder."""
    if not config.is_sweep:
        return {".": Cell(config, {})}
    sweep = config.sweep
    keys = sorted(sweep.grid)
    shared = {key: value for key, value in flatten(config).items() if not key.startswith("sweep.")}
    found = {}
    for method, seed, *values in itertools.product(
        sweep.methods or [config.method],
        sweep.seeds or [config.seed],
        *map(sweep.grid.__getitem__, keys),
    ):
        own = freeze(
            shared | {"method": method, "seed": seed} | dict(zip(keys, values, strict=True))
        )
        swept = {key: flatten(own)[key] for key in keys}
        parts = [method, f"seed{seed}", *(f"{key}={_label(value)}" for key, value in swept.items())]
        found[quote("-".join(parts), safe="=,")] = Cell(own, swept)
    if fixed := [key for key in keys if not key.startswith(_SWEEPABLE)]:
        raise UsageError(f"sweep.grid cannot vary {fixed[0]}. It takes: {', '.join(_SWEEPABLE)}.")
    return found


def _label(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
