"""Stages on disk: Orbax checkpoints of a stack in training, and the results of those that ended.

A stack is saved as a whole, so its stages resume at one step and, if they still fit, together.
"""

import contextlib
import errno
import functools
import glob
import logging
import operator
import os
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh

from jaxuda.errors import DivergedError, UsageError
from jaxuda.models.peft import Params
from jaxuda.models.pretrained.weight_files import load_params, save_params
from jaxuda.system import hosts, integrity, workers
from jaxuda.system.fingerprint import fingerprint
from jaxuda.system.storage import is_remote, read_json, remove_tree, write_json
from jaxuda.training.inference import Inferred
from jaxuda.training.sharding import put_stacked
from jaxuda.training.stage import Result, Stage
from jaxuda.training.step import State

logger = logging.getLogger(__name__)

_MEMBERS = "stages.json"
# Orbax numbers its operations for the whole process, so workers take turns with it.
_TURN = threading.RLock()


class Restored(NamedTuple):
    step: int
    state: State
    notes: dict[str, Any]


def started_stacks(root: Path) -> list[list[str]]:
    """The fingerprints of each stack that has a whole checkpoint under `root`, smallest first."""
    found = []
    with _TURN:
        for folder in sorted(root.glob("*")):
            if not (folder.is_dir() and ocp.utils.checkpoint_steps(folder)):
                continue
            try:
                members = read_json(folder / _MEMBERS)
            except UsageError:
                members = None
            if isinstance(members, list) and fingerprint(members) == folder.name:
                found.append(members)
            else:
                _warn_once(folder / _MEMBERS, "its stages may start again")
    return sorted(found, key=len)


@functools.cache
def _warn_once(path: Path, outcome: str) -> None:
    logger.warning("%s is missing or damaged, so %s.", path, outcome)


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Orbax and TensorStore raise many kinds, and some only at the next save."""
    try:
        with _TURN:
            yield
    except jax.errors.JaxRuntimeError:  # The devices' or another host's, and not the files'.
        raise
    except Exception as error:
        if hosts.several():  # This host must exit as a failed one.
            raise
        causes = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
        whole = "".join(traceback.format_exception(error))
        cause = next((x for x in causes if x in whole), f"{type(error).__name__}: {error}"[:200])
        raise UsageError(
            f"Cannot write a checkpoint in {folder}: {' '.join(cause.split())}. "
            "The same command resumes once that is fixed."
        ) from error


def _stack_folder(root: Path, members: Sequence[str]) -> Path:
    return (root if is_remote(root) else root.absolute()) / fingerprint(members)


def discard(root: Path, members: Sequence[str]) -> None:
    with _TURN:
        remove_tree(_stack_folder(root, members))


class Checkpoints:
    """Saves in the background, and keeps the last checkpoint until the next one is whole."""

    def __init__(self, root: Path, members: Sequence[str]) -> None:
        self._folder = folder = _stack_folder(root, members)
        self._runs = len(members)
        hosts.on_first(write_json, folder / _MEMBERS, list(members))
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        handlers = {
            # The OCDBT format globs its own path, and loses the arrays if that has a bracket.
            "state": ocp.StandardCheckpointHandler(use_ocdbt=not glob.has_magic(str(folder))),
            "notes": ocp.JsonCheckpointHandler(),
        }
        with self._reading(folder):
            self._manager = ocp.CheckpointManager(folder, options=options, item_handlers=handlers)

    def save(self, step: int, state: State, notes: dict[str, Any]) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_changing(state)), notes=ocp.args.JsonSave(notes)
        )
        with _writing(self._folder):
            self._manager.save(step, args=items, force=True)
            if workers.is_worker():  # The others use the cores meanwhile.
                self._manager.wait_until_finished()

    def restore(self, fresh: State) -> Restored | None:
        """The latest one, laid on the devices as `fresh` is. It frees that first, to make room."""
        if self._manager.latest_step() is None:
            return None
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, _changing(fresh))
        _free(fresh)
        step, arrays, notes = self._read(shapes)
        return Restored(step, fresh._replace(**arrays), notes)

    def restore_part(self, fresh: State, runs: range, mesh: Mesh) -> Restored:
        """For a smaller stack of some of its `runs`. They pass through the host's memory."""
        places = [min(runs.start + place, runs[-1]) for place in range(len(fresh.step))]
        shapes = jax.tree.map(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), (self._runs, *x.shape[1:])),
            _changing(fresh),
        )
        _free(fresh)
        step, arrays, notes = self._read(shapes)
        each = [jax.tree.map(operator.itemgetter(place), arrays) for place in places]
        by_run = notes.keys() & {"counts", "curves", "scores"}
        notes |= {name: notes[name][runs.start : runs.stop] for name in by_run}
        return Restored(step, fresh._replace(**put_stacked(each, mesh)), notes)

    def _read(self, shapes: Any) -> tuple[int, dict[str, Any], dict[str, Any]]:
        step = self._manager.latest_step()
        # Not strict: on another mesh a stack may end in more or fewer spare places.
        state = ocp.args.StandardRestore(shapes, strict=False)
        with self._reading(self.latest()):
            items = ocp.args.Composite(state=state, notes=ocp.args.JsonRestore())
            restored = self._manager.restore(step, args=items)
        return step, restored["state"], restored["notes"]

    @staticmethod
    @contextlib.contextmanager
    def _reading(folder: Path | None) -> Iterator[None]:
        try:
            with _TURN:
                yield
        except jax.errors.JaxRuntimeError:  # The devices' or another host's, and not the files'.
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise UsageError(
                f"The checkpoint {folder} is damaged or out of reach "
                f"({type(error).__name__}). If it is damaged, delete that folder, and its stage "
                "will start again."
            ) from error

    def latest(self) -> Path | None:
        step = self._manager.latest_step()
        return None if step is None else self._folder / str(step)

    def close(self) -> None:
        """Waits for a save that is under way."""
        with _writing(self._folder):
            self._manager.close()


def _changing(state: State) -> dict[str, Any]:
    names = ["step", "diverged", "params", "opt_state"] + ["carried"] * (state.carried is not None)
    return {name: getattr(state, name) for name in names}


def _free(state: State) -> None:
    for array in jax.tree.leaves(_changing(state)):
        array.delete()


_PARAMS, _OUTPUTS, _STATE = "params.safetensors", "outputs.safetensors", "state.safetensors"
_SUMMARY = "stage.json"  # Written last: it marks the stage as ended.


class Results:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._whole: dict[str, dict[str, Any]] = {}  # Checking reads every array.

    def summaries(self, fingerprints: list[str]) -> dict[str, dict[str, Any]]:
        """Of those that have ended, and whose files are whole."""
        for name in fingerprints:
            if name not in self._whole and (summary := self._read_summary(self._root / name)):
                self._whole[name] = summary
        return {name: self._whole[name] for name in fingerprints if name in self._whole}

    def _read_summary(self, folder: Path) -> dict[str, Any] | None:
        if not (folder / _SUMMARY).exists():
            return None
        summary, damage = integrity.json_object(folder / _SUMMARY) or {}, [folder / _SUMMARY]
        if "failure" in summary:
            return summary
        if summary.keys() >= {"name", "steps"}:
            checksums = summary.pop(integrity.CHECKSUMS, {})
            paths = (folder / name for name in {_PARAMS, _OUTPUTS, *checksums})
            damage = [path for path in paths if not integrity.has_whole_arrays(path, checksums)]
        for path in damage:
            _warn_once(path, "its stage trains again")
        return None if damage else summary

    def outcome(self, stage: Stage, summary: dict[str, Any]) -> Result | DivergedError:
        if "failure" in summary:
            return DivergedError(summary["failure"])
        folder = self._root / stage.fingerprint
        # Only shapes, or the result would keep the stage's arrays in memory.
        shapes = None if stage.state is None else stage.first_shapes()[1]

        def read_state() -> Any:
            leaves, tree = jax.tree.flatten(shapes)
            kept = load_params(folder / _STATE) if leaves else {}
            return jax.tree.unflatten(
                tree, (kept[str(i)].astype(x.dtype).reshape(x.shape) for i, x in enumerate(leaves))
            )

        return Result(
            stage.fingerprint,
            summary,
            lambda: load_params(folder / _PARAMS),
            lambda: {name: Inferred(**x) for name, x in load_params(folder / _OUTPUTS).items()},
            read_state,
        )

    def save(
        self,
        name: str,
        summary: dict[str, Any],
        params: Params,
        outputs: dict[str, Inferred],
        state: Any = None,
    ) -> None:
        folder = self._root / name
        (folder / _SUMMARY).unlink(missing_ok=True)  # That of files which were damaged.
        checksums = save_params(folder / _PARAMS, params)
        checksums |= save_params(
            folder / _OUTPUTS, {name: x._asdict() for name, x in outputs.items()}
        )
        # safetensors reads back only NumPy's own types, and so no bfloat16.
        if leaves := [
            x.astype(np.float32) if x.dtype.kind == "V" else x for x in jax.tree.leaves(state)
        ]:
            checksums |= save_params(
                folder / _STATE, {str(index): x for index, x in enumerate(leaves)}
            )
        write_json(folder / _SUMMARY, summary | {integrity.CHECKSUMS: checksums})

    def save_failure(self, name: str, message: str) -> None:
        """So that a sweep that grows does not train it again, to the same end."""
        write_json(self._root / name / _SUMMARY, {"failure": message})
