"""Keeps a run folder to one experiment."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxuda import run_files
from jaxuda.config.checking import flatten
from jaxuda.config.schema import Config
from jaxuda.errors import UsageError
from jaxuda.experiments.sweep import cells
from jaxuda.run_files import Record

# Keys that no weight depends on. Data and models count by their content, wherever they are.
_FREE = ("masking.at_inference", "mesh.", "model.remat", "model.scan", "report.", "sweep.")
_LOGGING = ("train.checkpoint_every", "train.log_every", "train.progress")
_PLACES = ("data.source", "data.target", "model.name", "model.revision")


def check_free_for(folder: Path, record: Record) -> None:
    """Refuses a folder unless it is unused, or holds this very experiment."""
    if not (folder / run_files.CONFIG).exists():
        run_files.check_unused(folder)
        return
    before = run_files.read_record(folder)
    if not (folder / run_files.METRICS).exists():
        # A method's file may be mended until its run finishes. Its stages then start afresh.
        before.checksums.pop(run_files.METHOD_CHECKSUM, None)
    if differences := list(_differences(before, record)):
        listed = "".join(f"\n  {difference}" for difference in differences)
        raise UsageError(
            f"{folder} holds another experiment, and was left as it is. "
            f"Use a new folder (--workdir), or undo what differs:{listed}"
        )


def deciding_keys(config: Config, but: tuple[str, ...] = _PLACES) -> dict[str, Any]:
    ignored = _FREE + _LOGGING + but
    return {key: value for key, value in flatten(config).items() if not key.startswith(ignored)}


def _differences(before: Record, now: Record) -> Iterator[str]:
    if before.config.is_sweep != now.config.is_sweep:
        yield "sweep: only one of the two is a sweep"
        return
    if now.config.is_sweep:  # Each cell's own folder guards the rest.
        if dropped := _dropped(before.config, now.config):
            more = f" and {len(dropped) - 5} more" * (len(dropped) > 5)
            yield f"sweep: it may grow, but no longer has {', '.join(dropped[:5])}{more}"
        return
    old = deciding_keys(before.config)
    for key, value in deciding_keys(now.config).items():
        if value != old[key]:
            yield f"{key}: was {old[key]!r}, is now {value!r}"
    if before.model_revision != now.model_revision:
        yield (
            f"model: was {before.model_name} at {before.model_revision}, "
            f"is now {now.model_name} at {now.model_revision}"
        )
    for part, checksum in now.checksums.items():
        if before.checksums.get(part, checksum) != checksum:
            is_code = part == run_files.METHOD_CHECKSUM
            yield (
                "method: its file has changed" if is_code else f"data: the {part} are not the same"
            )


def _dropped(before: Config, now: Config) -> list[str]:
    """A sweep that gains an axis renames its cells, and loses none."""
    new = cells(now)
    gone = {name: cell for name, cell in cells(before).items() if name not in new}
    kept = [deciding_keys(cell.config, but=()) for cell in new.values()] if gone else []
    return sorted(n for n, cell in gone.items() if deciding_keys(cell.config, but=()) not in kept)
