"""The user's own Python files, which are configs and methods, and the configs that ship."""

import contextlib
import dataclasses
import hashlib
import os
import runpy
import sys
import traceback
import types
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxuda.config.freeze import flatten, freeze, unset_steps_if_epochs
from jaxuda.config.migration import RETIRED_CONFIGS, refuse_retired
from jaxuda.config.schema import Config
from jaxuda.errors import UsageError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Editable(ConfigDict):
    """Remembers which keys were set, since a resumed run takes the others from its folder."""

    @classmethod
    def of(cls, values: dict[str, Any], given: Container[str], prefix: str = "") -> "_Editable":
        # `freeze` checks types, with better messages. Label names are no valid ConfigDict keys.
        made = cls(type_safe=False, convert_dict=False)
        for key, value in values.items():
            is_section = not prefix and isinstance(value, dict)
            made[key] = cls.of(value, given, f"{key}.") if is_section else value
        made.__dict__["_unset"] = {key for key in values if prefix + key not in given}
        return made

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self.__dict__["_unset"] = vars(self).get("_unset", set()) - {key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__["_unset"] = state.get("_unset", set())

    def __eq__(self, other: object) -> bool:
        """A plain ConfigDict may equal it, which the inherited test would deny."""
        return isinstance(other, ConfigDict) and self.to_dict() == other.to_dict()


def get_config(name: str | os.PathLike[str] | None = None) -> ConfigDict:
    """A config to edit: the defaults, a config file, or a shipped one such as "feuda/amazon"."""
    given = {} if name is None else _read(_find(Path(name)))
    return _Editable.of(dataclasses.asdict(freeze(given)), given)


def given_keys(settings: Any) -> dict[str, Any]:
    """The keys that a config sets, as against those that it leaves at their defaults."""
    keys, defaults = unset_steps_if_epochs(flatten(settings)), flatten(Config())
    unset = set(_unset_keys(settings))
    # A mapping that was changed in place counts as set.
    return {k: x for k, x in keys.items() if k not in unset or x != defaults.get(k)}


def _unset_keys(settings: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(settings, _Editable):
        yield from (prefix + key for key in vars(settings)["_unset"])
    if hasattr(settings, "items") and not prefix:
        for section, keys in settings.items():
            yield from _unset_keys(keys, f"{section}.")


def _find(name: Path) -> Path:
    if name.is_file():
        return name
    shipped = {p.relative_to(SHIPPED).with_suffix("").as_posix(): p for p in SHIPPED.rglob("*.py")}
    short = name.as_posix().removeprefix("configs/").removesuffix(".py")
    refuse_retired("config", short, RETIRED_CONFIGS)
    if short not in shipped:
        raise UsageError(
            f"There is no config file {name}. The shipped configs are: "
            f"{', '.join(sorted(shipped))}."
        )
    return shipped[short]


def _read(path: Path) -> dict[str, Any]:
    """The keys that the file sets."""
    with errors_located_in(path):
        names = runpy.run_path(str(path))
        if "get_config" not in names:
            raise UsageError("A config file defines get_config(), which returns a ConfigDict.")
        given = given_keys(names["get_config"]())
        freeze(given)  # Here, an error names the file.
        return given


@contextlib.contextmanager
def errors_located_in(
    path: Path, otherwise: Callable[[], int | None] = lambda: None
) -> Iterator[None]:
    """Turns any error into one message that names the file and its line.

    `otherwise` gives the line to blame for an error that none of the file's lines raised.
    """
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        reason = " ".join(str(error).replace("\\n", " ").split())
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines, reason = [error.lineno], error.msg
        reason = (
            str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {reason}"
        )
        line = lines[-1] if lines else otherwise()
        raise UsageError(f"{path}{f', line {line}' if line else ''}: {reason}") from error


def method_checksum(method: str) -> str:
    try:
        return hashlib.sha256(Path(method).expanduser().read_bytes()).hexdigest()
    except OSError as error:
        raise UsageError(f"Cannot read the method's file {method}: {error.strerror}.") from error


def import_method(method: str) -> types.ModuleType:
    """Named by its content, which so enters the fingerprint of every stage that uses its loss."""
    path, name = Path(method).expanduser(), f"jaxuda_method_{method_checksum(method)}"
    if name not in sys.modules:
        sys.modules[name] = module = types.ModuleType(name)  # Dataclasses look their module up.
        module.__file__ = str(path)
        try:
            with errors_located_in(path):
                exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        except UsageError:
            del sys.modules[name]
            raise
    return sys.modules[name]
