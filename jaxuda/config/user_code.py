"""The user's own Python files: configs and methods."""

import contextlib
import hashlib
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from jaxuda.errors import UsageError


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns any error into one message that names the file and its line."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        reason = " ".join(str(error).replace("\\n", " ").split())
        raise UsageError(f"{place}: {type(error).__name__}: {reason}") from error


def is_method_file(method: str) -> bool:
    return method.endswith(".py")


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
            with blaming(path):
                exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        except UsageError:
            del sys.modules[name]
            raise
    return sys.modules[name]
