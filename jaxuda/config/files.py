"""ml_collections config files: the user's own, and those that ship."""

import dataclasses
import os
import runpy
from pathlib import Path

from ml_collections import ConfigDict

from jaxuda.config.checking import freeze
from jaxuda.config.schema import Config
from jaxuda.config.user_code import blaming
from jaxuda.errors import UsageError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def get_config(name: str | os.PathLike[str] | None = None) -> ConfigDict:
    """A config to edit: the defaults, a config file, or a shipped one such as "feuda/amazon"."""
    config = Config() if name is None else _read(_find(Path(name)))
    editable = _loose({})
    for key, value in dataclasses.asdict(config).items():
        editable[key] = _loose(value) if isinstance(value, dict) else value
    return editable


def _loose(values: dict[str, object]) -> ConfigDict:
    # `freeze` checks types, with better messages. Label names are no valid ConfigDict keys.
    return ConfigDict(values, type_safe=False, convert_dict=False)


def _find(name: Path) -> Path:
    if name.is_file():
        return name
    shipped = {p.relative_to(SHIPPED).with_suffix("").as_posix(): p for p in SHIPPED.rglob("*.py")}
    short = name.as_posix().removeprefix("configs/").removesuffix(".py")
    if short not in shipped:
        raise UsageError(
            f"There is no config file {name}. The shipped configs are: "
            f"{', '.join(sorted(shipped))}."
        )
    return shipped[short]


def _read(path: Path) -> Config:
    with blaming(path):
        names = runpy.run_path(str(path))
        if "get_config" not in names:
            raise UsageError("A config file defines get_config(), which returns a ConfigDict.")
        return freeze(names["get_config"]())
