"""The settings of a method's own: `DEFAULTS` in its file, and the keys `options.NAME`."""

import ast
import contextlib
import json
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxuda.config.files import import_method
from jaxuda.config.freeze import flatten, freeze, is_method_file
from jaxuda.config.schema import OPTIONS, Config, is_option
from jaxuda.config.sweep import runs_of
from jaxuda.errors import UsageError, unknown

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def defaults_of(method: str) -> dict[str, Any]:
    """A built-in method has none: its settings are config keys."""
    found = getattr(import_method(method), "DEFAULTS", {}) if is_method_file(method) else {}
    # A file of 0.1.0 may use that name for anything, so what is no option is passed over.
    plain = {name: _plain(x) for name, x in found.items()} if isinstance(found, Mapping) else {}
    return {name: x for name, x in plain.items() if isinstance(name, str) and _is_option(x)}


def options_of(config: Config) -> dict[str, Any]:
    """Every option of a run's method, each of its default's type."""
    given = config.options
    return {
        name: _like(default, given[name], name) if name in given else default
        for name, default in defaults_of(config.method).items()
    }


def check_options(config: Config) -> None:
    """Each must belong to some method that it is given to, and suit every such method."""
    runs = runs_of(config)
    shared = [*flatten(config), *config.sweep.grid]
    _check_names(shared, {run.config.method for run in runs})
    for name, changes in config.sweep.variants.items():
        _check_names(flatten(changes), {run.config.method for run in runs if run.variant == name})
    for run in runs:
        if run.config.options:
            options_of(run.config)


def _check_names(keys: Iterable[str], methods: set[str]) -> None:
    for key in filter(is_option, keys):
        known = [f"{OPTIONS}.{name}" for one in sorted(methods) for name in defaults_of(one)]
        if not known:
            raise UsageError(
                f"{key} is set, but there are no options in {', '.join(sorted(methods))}. "
                "They are the names in the dict DEFAULTS of a method's own file."
            )
        if key not in known:
            raise unknown("option", key, known)


def without_strangers(config: Config, given: Collection[str]) -> Config:
    """For a sweep narrowed to one method: without the options of the others, unless `given`."""
    methods = {run.config.method for run in runs_of(config)}
    kept = {*given, *(f"{OPTIONS}.{name}" for one in methods for name in defaults_of(one))}

    def own(keys: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if not is_option(key) or key in kept}

    grid = config.sweep.grid if "sweep.grid" in given else own(config.sweep.grid)
    return freeze(own(flatten(config)) | {"sweep.grid": grid})


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _is_option(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_option, value))
    return value is None or (
        type(value) in _KINDS and (type(value) is not float or math.isfinite(value))
    )


def _parsed(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(SyntaxError, ValueError, TypeError):
            if _is_option(value := _plain(read(text))):
                return value
    return text


def _like(default: Any, value: Any, name: str) -> Any:
    if isinstance(value, str) and not isinstance(default, str):
        value = _parsed(value)
    if default is None:
        return value
    if isinstance(default, tuple):
        if isinstance(value, str):  # A flag's a,b.
            value = tuple(item.strip() for item in value.split(","))
        items, first = value if isinstance(value, tuple) else (value,), next(iter(default), None)
        return tuple(_like(first, item, name) for item in items)
    kind = type(default)
    if type(value) is kind:
        return value
    if type(value) in (int, float) and (kind in (float, str) or (kind is int and not value % 1)):
        return kind(value)
    raise UsageError(
        f"Config key {OPTIONS}.{name} is {value!r}, but must be {_KINDS[kind]}, "
        f"as its default {default!r} is."
    )
