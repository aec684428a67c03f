"""The settings of a method's own: `DEFAULTS` in its file, and the keys `options.NAME`."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from jaxuda.config.files import import_method
from jaxuda.config.freeze import flatten, is_method_file
from jaxuda.config.schema import OPTIONS, Config, is_option
from jaxuda.config.sweep import runs_of
from jaxuda.errors import UsageError, unknown

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def defaults_of(method: str) -> dict[str, Any]:
    """A built-in method has none: its settings are config keys."""
    found = getattr(import_method(method), "DEFAULTS", {}) if is_method_file(method) else {}
    if not isinstance(found, Mapping) or not all(str(name).isidentifier() for name in found):
        raise UsageError(f'{method}: DEFAULTS must be a dict of names, as in {{"weight": 0.5}}.')
    return {name: _plain(value, f"{method}: DEFAULTS[{name!r}]") for name, value in found.items()}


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


def _plain(value: Any, place: str) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(_plain(item, place) for item in value)
    if value is not None and type(value) not in _KINDS:
        raise UsageError(f"{place} must be a number, a text, True, False, None or a list of those.")
    return value


def _like(default: Any, value: Any, name: str) -> Any:
    if default is None or (default == () and isinstance(value, tuple)):
        return value
    if isinstance(default, tuple):
        if isinstance(value, str):  # A flag's a,b.
            value = tuple(item.strip() for item in value.split(","))
        items, first = value if isinstance(value, tuple) else (value,), next(iter(default), None)
        return tuple(_like(first, item, name) for item in items)
    kind = type(default)
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if type(value) is kind or (
        is_number and (kind in (float, str) or (kind is int and not value % 1))
    ):
        return kind(value)
    raise UsageError(
        f"Config key {OPTIONS}.{name} is {value!r}, but must be {_KINDS[kind]}, "
        f"as its default {default!r} is."
    )
