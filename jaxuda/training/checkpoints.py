"""Orbax checkpoints of a stack in training.

A stack is saved as a whole, so its stages resume at one step and, if they still fit, together.
"""

import contextlib
import errno
import glob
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

from jaxuda.errors import UsageError
from jaxuda.system import hosts, integrity, workers
from jaxuda.system.fingerprint import fingerprint
from jaxuda.system.storage import is_remote, read_json, remove_tree, write_json
from jaxuda.training.sharding import put_stacked
from jaxuda.training.stacking import Stack
from jaxuda.training.step import State
from jaxuda.training.used_tokens import with_table_size

TABLE_SIZE = "table_size"  # A key of the notes: the embedding rows that the stack trains.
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
                integrity.warn_once(folder / _MEMBERS, "its stages may start again")
    return sorted(found, key=len)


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
        # The OCDBT format globs its own path, and loses the arrays if that has a bracket.
        ocdbt = not glob.has_magic(str(folder))
        # On a GPU, Orbax would pin as much of the host's memory as the state has.
        saver = ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt, enable_pinned_host_transfer=False)
        handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
        handlers.add("state", ocp.args.PyTreeSave, saver)
        handlers.add(
            "state", ocp.args.StandardRestore, ocp.StandardCheckpointHandler(use_ocdbt=ocdbt)
        )
        for arguments in (ocp.args.JsonSave, ocp.args.JsonRestore):
            handlers.add("notes", arguments, ocp.JsonCheckpointHandler())
        with self._reading(folder):
            self._manager = ocp.CheckpointManager(
                folder, options=options, handler_registry=handlers
            )

    def save(self, step: int, state: State, notes: dict[str, Any]) -> None:
        items = ocp.args.Composite(
            state=ocp.args.PyTreeSave(_changing(state)), notes=ocp.args.JsonSave(notes)
        )
        with _writing(self._folder):
            self._manager.save(step, args=items, force=True)
            if workers.is_worker():  # The others use the cores meanwhile.
                self._manager.wait_until_finished()

    def restore(self, fresh: State, stack: Stack) -> Restored | None:
        """The latest one, laid on the devices as `fresh` is. It frees that first, to make room."""
        if self._manager.latest_step() is None:
            return None
        if self._table_size(stack) != stack.model.config.vocabulary:
            return self.restore_part(fresh, stack, range(self._runs))
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, _changing(fresh))
        _free(fresh)
        step, arrays, notes = self._read(shapes)
        return Restored(step, fresh._replace(**arrays), notes)

    def restore_part(self, fresh: State, stack: Stack, runs: range) -> Restored:
        """For a stack of some of its `runs` or embedding rows. They pass through the host."""
        saved = with_table_size(stack.model, self._table_size(stack), _changing(fresh))
        shapes = jax.tree.map(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), (self._runs, *x.shape[1:])), saved
        )
        _free(fresh)
        step, arrays, notes = self._read(shapes)
        each = []
        for slot in range(len(stack.slots)):
            run = min(runs.start + slot, runs[-1])
            each.append(stack.narrow(jax.tree.map(operator.itemgetter(run), arrays), slot))
        by_run = notes.keys() & {"counts", "curves", "scores"}
        notes |= {name: notes[name][runs.start : runs.stop] for name in by_run}
        return Restored(step, fresh._replace(**put_stacked(each, stack.mesh)), notes)

    def _table_size(self, stack: Stack) -> int:
        """The embedding rows that the latest one has. If it does not say, it has them all."""
        with self._reading(self.latest()):
            items = ocp.args.Composite(notes=ocp.args.JsonRestore())
            notes = self._manager.restore(self._manager.latest_step(), args=items)["notes"]
        return notes.get(TABLE_SIZE, stack.stages[0].model.config.vocabulary)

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
