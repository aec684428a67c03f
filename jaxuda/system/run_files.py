"""The names of a run folder's files, and its `config.json`. docs/usage.md has the format."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from jaxuda.config.freeze import freeze
from jaxuda.config.migration import FORMAT_VERSION, upgraded_record
from jaxuda.config.schema import Config
from jaxuda.errors import UsageError
from jaxuda.system import relative_paths
from jaxuda.system.storage import read_json, write_json
from jaxuda.version import __version__

CONFIG = "config.json"
METRICS = "metrics.json"  # Written last: it marks the run as finished.
PREDICTIONS = "predictions.csv"
LEAST_CERTAIN = "least_certain.csv"
PAGE = "report.html"
EMBEDDING_MAP = "embeddings.png"
FAILURE = "failure.json"
AUDIT = "audit.json"
TARGET_LABELS = "target_labels.json"
AUDITED_LABELS = "audited_labels.json"
TARGET_ARRAYS = "target_rows.safetensors"
MODEL, REPORT = "model", "report"
DESCRIPTION, PARAMS = f"{MODEL}/classifier.json", f"{MODEL}/params.safetensors"
STAGES, CHECKPOINTS, EVENTS = "stages", "checkpoints", "tensorboard"
METHOD_CHECKSUM = "method_file"
PURPOSE = "run"  # Of the files that people may edit. See outputs.py.

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_READERS = ("chardet", "tokenizers", "transformers")


class Choices(TypedDict):
    """What `auto` chose for the `keys` that were left open to it. Some keep their defaults."""

    keys: list[str]
    values: dict[str, Any]
    reasons: list[str]


class Record(NamedTuple):
    """What a run was asked to do, and on what. A sweep's has only its config."""

    config: Config
    model_name: str
    model_revision: str
    checksums: dict[str, str]
    choices: Choices | None = None
    model_files: Mapping[str, str] = {}  # Their checksums, by name.
    vocabulary_only: bool = False  # Whether the model's tokenizer is read without its settings.


def write_record(folder: Path, record: Record) -> None:
    # Not jaxuda's metadata: in a clone, that is of the day when it was installed.
    versions = {"python": platform.python_version(), "jaxuda": __version__}
    versions |= {name: _version(name) for name in (*_LIBRARIES, *_READERS)}
    if (folder / METRICS).exists() and (folder / CONFIG).exists():  # Those that trained it.
        versions = read_json(folder / CONFIG)["versions"]
    content = {
        "format_version": FORMAT_VERSION,
        "config": dataclasses.asdict(record.config),
        "choices": record.choices,
        "model": {
            "name": record.model_name,
            "revision": record.model_revision,
            "files": record.model_files,
            "vocabulary_only": record.vocabulary_only,
        },
        "data_checksums": record.checksums,
        "versions": versions,
        "directory": relative_paths.working_directory(folder),
    }
    write_json(folder / CONFIG, content)


def read_record(folder: Path) -> Record:
    if not folder.exists():
        raise UsageError(f"{folder} does not exist.")
    try:
        content = read_json(folder / CONFIG) if (folder / CONFIG).is_file() else None
    except UsageError as error:
        raise UsageError(f"{error}. {_remedy(folder)}") from error
    if content is None and any((folder / name).exists() for name in (DESCRIPTION, STAGES)):
        raise UsageError(f"{folder / CONFIG} is missing. {_remedy(folder)}")
    if not isinstance(content, dict) or "format_version" not in content:
        raise UsageError(f"{folder} is no run folder: it has no {CONFIG} that jaxuda wrote.")
    if content["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{folder} is of format {content['format_version']}, and this jaxuda reads format "
            f"{FORMAT_VERSION}. Upgrade jaxuda."
        )
    try:
        content = upgraded_record(content)
        config = freeze(content["config"])
        return Record(
            config=relative_paths.from_here(config, folder, content.get("directory")),
            model_name=content["model"]["name"],
            model_revision=content["model"]["revision"],
            checksums=content["data_checksums"],
            choices=content["choices"],
            model_files=content["model"]["files"],
            vocabulary_only=content["model"]["vocabulary_only"],
        )
    except (AttributeError, KeyError, TypeError, UsageError) as error:
        raise UsageError(f"{folder / CONFIG} is damaged: {error}. {_remedy(folder)}") from error


def _remedy(folder: Path) -> str:
    if (folder.parent / STAGES).exists():
        return f"Restore it from a copy, or delete {folder}: its sweep then writes that run again."
    return "It says what the folder holds, so restore it from a copy, or start in a new folder."


def read_finished(folder: Path) -> Record:
    """Refuses all but a single run that has finished."""
    record = read_record(folder)
    if record.config.is_sweep:
        names = sorted(path.parent.name for path in folder.glob(f"*/{METRICS}"))
        raise UsageError(
            f"{folder} holds a sweep. Name one of its runs: "
            f"{', '.join(str(folder / name) for name in names) or 'none has finished yet'}."
        )
    if not (folder / METRICS).is_file():
        raise UsageError(f"The run in {folder} has not finished. Its training command resumes it.")
    return record


def read_trained_here(folder: Path) -> Record:
    """Also refuses a model that has no run behind it, or a run that kept no model."""
    record = read_finished(folder)
    if not record.checksums:
        raise UsageError(f"{folder} holds a model from a loop of your own, with no target or run.")
    check_model_was_kept(folder, record)
    return record


def check_model_was_kept(folder: Path, record: Record) -> None:
    if record.config.train.keep == "scores" and not (folder / DESCRIPTION).exists():
        raise UsageError(
            f"{folder} kept only its scores. With --config.train.keep=models, its command trains "
            "it again and keeps the model."
        )


def stages_of(folder: Path) -> Path:
    """Where a run's stages are: in its own folder, or in its sweep's."""
    return folder / STAGES if (folder / STAGES).exists() else folder.parent / STAGES


def check_unused(folder: Path) -> None:
    """Other files may be there, but none that a run would write over."""
    if not (folder / CONFIG).exists() and (folder / DESCRIPTION).exists():
        raise UsageError(f"{folder / CONFIG} is missing. {_remedy(folder)}")
    results = METRICS, PREDICTIONS, LEAST_CERTAIN, PAGE, EMBEDDING_MAP, FAILURE, AUDIT
    ledger = TARGET_LABELS, AUDITED_LABELS, TARGET_ARRAYS
    for name in (CONFIG, *results, *ledger, MODEL, REPORT, STAGES, CHECKPOINTS):
        if (folder / name).exists():
            raise UsageError(f"{folder / name} exists and would be overwritten. Use a new folder.")


def _version(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:  # As for a build under another name.
        return "unknown"
