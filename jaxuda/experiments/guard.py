"""Keeps a run folder to one process and one experiment."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxuda import run_files
from jaxuda.config.checking import flatten
from jaxuda.errors import UsageError
from jaxuda.experiments.sweep import cells
from jaxuda.run_files import Record

# Keys that no weight depends on. Data and models count by their content, wherever they are.
_FREE = ("masking.at_inference", "mesh.", "model.remat", "report.", "sweep.")
_LOGGING = ("train.checkpoint_every", "train.log_every", "train.progress")
_PLACES = ("data.source", "data.target", "model.name", "model.revision")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when a process dies, so a killed run never blocks its resume."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(
            f"Another process is running in {folder}. Wait for it, or use a new folder."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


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


def _differences(before: Record, now: Record) -> Iterator[str]:
    old, new = flatten(before.config), flatten(now.config)
    ignored: tuple[str, ...] = _FREE + _LOGGING + _PLACES
    if before.config.is_sweep != now.config.is_sweep:
        yield "sweep: only one of the two is a sweep"
    elif now.config.is_sweep:
        ignored += ("method", "seed", *now.config.sweep.grid)
        if dropped := sorted(cells(before.config).keys() - cells(now.config).keys()):
            yield f"sweep: it may grow, but no longer has {', '.join(dropped)}"
    for key, value in new.items():
        if value != old[key] and not key.startswith(ignored):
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
