"""The settings of a method's own: `DEFAULTS` in its file, and the keys `options.NAME`."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Annotated, Any

import pydantic

from jaxuda.config.files import import_method
from jaxuda.config.freeze import flatten, is_method_file
from jaxuda.config.schema import OPTIONS, Config, Section, Several, is_option, plain, read_literal
from jaxuda.config.sweep import runs_of
from jaxuda.errors import UsageError, unknown


def defaults_of(method: str) -> dict[str, Any]:
    """A built-in method has none: its settings are config keys."""
    found = getattr(import_method(method), "DEFAULTS", {}) if is_method_file(method) else {}
    values = plain(found) if isinstance(found, Mapping) else {}
    return {k: _as_tuples(x) for k, x in values.items() if isinstance(k, str) and _is_option(x)}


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


def without_options_of_others(keys: Mapping[str, Any], methods: Iterable[str]) -> dict[str, Any]:
    """For a sweep that is narrowed to some methods. Its grid loses the others' options too."""
    known = {f"{OPTIONS}.{name}" for method in methods for name in defaults_of(method)}

    def own(some: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in some.items() if not is_option(key) or key in known}

    return own(keys) | ({"sweep.grid": own(keys["sweep.grid"])} if "sweep.grid" in keys else {})


def _is_option(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_option, value))
    return (
        value is None or isinstance(value, str | int) or (type(value) is float and isfinite(value))
    )


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _type_like(default: Any) -> Any:
    if default is None:
        return Annotated[Any, pydantic.BeforeValidator(read_literal)]
    if isinstance(default, tuple):
        return Several[_type_like(default[0] if default else None)]  # type: ignore[misc]
    return type(default)


def _like(default: Any, value: Any, name: str) -> Any:
    reader = pydantic.TypeAdapter(_type_like(default), config=Section.__pydantic_config__)
    try:
        return _as_tuples(reader.validate_python(value))
    except pydantic.ValidationError as error:
        raise UsageError(
            f"Config key {OPTIONS}.{name} is {value!r}, but its default is {default!r}. "
            f"{error.errors()[0]['msg']}."
        ) from None
