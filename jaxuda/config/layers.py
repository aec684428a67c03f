"""Resolves a config from layers of keys. runs/resolve.py lists the layers of a run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxuda.config.freeze import flatten, freeze, unset_steps_if_epochs
from jaxuda.config.schema import Config, DataConfig
from jaxuda.errors import UsageError

SPANNED_BY = {"method": "sweep.methods", "seed": "sweep.seeds", "data.target": "sweep.pairs"}


class Layer(NamedTuple):
    origin: str  # As a dry run prints it.
    keys: Mapping[str, Any]  # Dotted.


class Resolved(NamedTuple):
    config: Config
    origins: dict[str, str]  # Of each key that some layer has.


def resolve(layers: Sequence[Layer]) -> Resolved:
    """A key has the value of the first layer that has it, or else its default in the schema."""
    values, origins = {}, {}
    for layer in layers:
        for key, value in unset_steps_if_epochs(layer.keys).items():
            if key not in values:
                values[key], origins[key] = value, layer.origin
    return Resolved(freeze(values), origins)


def override(settings: Any, changes: Any) -> dict[str, Any]:
    """`settings` with `changes` on top."""
    return flatten(settings) | with_narrowing(flatten(settings), flatten(changes))


def with_narrowing(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Changing a key that the sweep of `keys` spans also narrows that sweep to the new value."""
    changes = unset_steps_if_epochs(changes)
    new_grid = freeze({"sweep.grid": changes.get("sweep.grid", {})}).sweep.grid
    for key, axis in (SPANNED_BY | dict.fromkeys(new_grid, "sweep.grid")).items():
        if key in changes and changes.get(axis):
            raise UsageError(f"Both {key} and {axis} are given. Keep one of them.")

    before = freeze({k: v for k, v in keys.items() if k.startswith("sweep.") or k == "data.source"})
    sweep, baseline = before.sweep, str(keys.get("report.baseline", ""))
    narrowing: dict[str, Any] = {}
    if "seed" in changes and sweep.seeds:
        narrowing["sweep.seeds"] = [changes["seed"]]
    if changes.get("method") in sweep.variants:
        name = changes.pop("method")
        narrowing |= {"sweep.methods": [], "sweep.variants": {name: sweep.variants[name]}}
    elif "method" in changes and (sweep.methods or sweep.variants):
        narrowing |= {"sweep.methods": [changes["method"]], "sweep.variants": {}}
    if "sweep.methods" in narrowing and "=" not in baseline:
        narrowing["report.baseline"] = ""
    sides = {key: changes[key] for key in ("data.source", "data.target") if key in changes}
    if sides and sweep.pairs:
        narrowing["sweep.pairs"] = _narrow_pairs(before, freeze(sides).data)
    fixed = {key: [changes[key]] for key in sweep.grid if key in changes}
    if fixed:
        narrowing["sweep.grid"] = sweep.grid | fixed
    if baseline.partition("=")[0] in fixed:
        narrowing["report.baseline"] = ""
    return narrowing | changes


def _narrow_pairs(before: Config, given: DataConfig) -> list[Any]:
    """The pairs that have the given sides or, if none has, the one that they make."""
    kept = [
        (sources, target)
        for sources, target in before.sweep.pairs
        if given.source in ((), sources) and given.target in ("", target)
    ]
    if not kept and not given.target:
        raise UsageError("No pair of sweep.pairs has that data.source. Give data.target too.")
    return kept or [(given.source or before.data.source, given.target)]
