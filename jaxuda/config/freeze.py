"""Checks loose settings once, and freezes them into a `Config`."""

import dataclasses
from typing import Any

import pydantic

from jaxuda.config.schema import KEYS, OPTIONS, Config, DataConfig, is_option
from jaxuda.errors import UsageError, unknown

_VALIDATOR = pydantic.TypeAdapter(Config)
_SECTIONS = {f.name for f in dataclasses.fields(Config) if dataclasses.is_dataclass(f.type)}
_SECTIONS.add(OPTIONS)
SPANNED_BY = {"method": "sweep.methods", "seed": "sweep.seeds", "data.target": "sweep.pairs"}


def flatten(settings: Any) -> dict[str, Any]:
    """Dotted keys and their values, from a Config, a ConfigDict, or a nested or dotted dict."""
    if isinstance(settings, Config):
        settings = dataclasses.asdict(settings)
    if not hasattr(settings, "items"):
        raise UsageError(f"A config is a ConfigDict or a dict, not a {type(settings).__name__}.")
    flat = {}
    for key, value in settings.items():
        if key in _SECTIONS and hasattr(value, "items"):
            flat.update({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[str(key)] = value
    return {key: dict(v.items()) if hasattr(v, "items") else v for key, v in flat.items()}


def is_method_file(method: str) -> bool:
    return method.endswith(".py")


def swept_keys(config: Config) -> set[str]:
    """The keys that the grid or any variant sets."""
    sweep = config.sweep
    return {*sweep.grid, *(key for one in sweep.variants.values() for key in flatten(one))}


def override(settings: Any, changes: Any) -> dict[str, Any]:
    """`settings` with `changes` on top. Setting a key that a sweep spans narrows the sweep."""
    flat, changes = flatten(settings), unset_steps_if_epochs(flatten(changes))
    new_grid = freeze({"sweep.grid": changes.get("sweep.grid", {})}).sweep.grid
    for key, swept in (SPANNED_BY | dict.fromkeys(new_grid, "sweep.grid")).items():
        if key in changes and changes.get(swept):
            raise UsageError(f"Both {key} and {swept} are given. Keep one of them.")
    before = freeze({k: v for k, v in flat.items() if k.startswith("sweep.") or k == "data.source"})
    sweep, baseline = before.sweep, str(flat.get("report.baseline", ""))
    if "method" in changes:
        chosen = sweep.variants.get(changes["method"], changes)
        if not is_method_file(str(chosen.get("method", flat.get("method")))):
            # The options were for a method that no longer runs.
            flat = {key: value for key, value in flat.items() if not is_option(key)}
            grid = {key: values for key, values in sweep.grid.items() if not is_option(key)}
            if grid != sweep.grid:
                flat["sweep.grid"], sweep = grid, dataclasses.replace(sweep, grid=grid)
    if "seed" in changes and sweep.seeds:
        flat["sweep.seeds"] = [changes["seed"]]
    if "method" in changes and (sweep.methods or sweep.variants):
        is_variant = changes["method"] in sweep.variants
        name = changes.pop("method") if is_variant else changes["method"]
        flat["sweep.variants"] = {name: sweep.variants[name]} if is_variant else {}
        flat["sweep.methods"] = [] if is_variant else [name]
        flat["report.baseline"] = baseline if "=" in baseline else ""
    if (sides := changes.keys() & {"data.source", "data.target"}) and sweep.pairs:
        flat["sweep.pairs"] = _narrow_pairs(before, freeze({k: changes[k] for k in sides}).data)
    if narrowed := {key: [changes[key]] for key in sweep.grid if key in changes}:
        flat["sweep.grid"] = sweep.grid | narrowed
        if baseline.partition("=")[0] in narrowed:
            flat["report.baseline"] = ""
    return flat | changes


def unset_steps_if_epochs(given: dict[str, Any]) -> dict[str, Any]:
    """Epochs that come without steps would otherwise lose to the default number of steps."""
    return {"train.steps": None} | given if "train.epochs" in given else given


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


def freeze(settings: Any) -> Config:
    """The `Config` for `settings`, with defaults for the keys that it leaves out."""
    nested: dict[str, Any] = {}
    for key, value in unset_steps_if_epochs(flatten(settings)).items():
        if key not in KEYS and not is_option(key):
            raise _unknown_key(key)
        section, name = key.split(".", 1) if "." in key else ("", key)
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return _VALIDATOR.validate_python(nested)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"][:2])
        raise UsageError(f"Config key {key} is {first['input']!r}: {first['msg']}.") from None


def _unknown_key(key: str) -> UsageError:
    """A key in the wrong section is nearer to its namesake than to any look-alike."""
    if key == OPTIONS:
        return UsageError(f"{OPTIONS} is a section. Set each of its keys as {OPTIONS}.NAME.")
    namesakes = [k for k in KEYS if k.rpartition(".")[2] == key.rpartition(".")[2]]
    if inside := [k for k in KEYS if k.startswith(f"{key}.")]:
        return UsageError(f"{key} is a section. Set one of its keys: {', '.join(inside)}.")
    return unknown("config key", key, namesakes or KEYS)
