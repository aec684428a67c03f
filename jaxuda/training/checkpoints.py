"""Orbax checkpoints of a stack that is still training.

A stack is saved as a whole, so its runs always resume at one step and in the same company.
"""

import glob
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import jax
import orbax.checkpoint as ocp

from jaxuda import hosts
from jaxuda.errors import UsageError
from jaxuda.storage import is_remote, read_json, remove_tree, write_json
from jaxuda.training.fingerprint import fingerprint
from jaxuda.training.step import State

_MEMBERS = "stages.json"


def started_stacks(root: Path) -> list[list[str]]:
    """The fingerprints of each stack that has a whole checkpoint under `root`."""
    paths = sorted(root.glob(f"*/{_MEMBERS}"))
    return [read_json(path) for path in paths if ocp.utils.checkpoint_steps(path.parent)]


def _stack_folder(root: Path, members: Sequence[str]) -> Path:
    return (root if is_remote(root) else root.absolute()) / fingerprint(members)


def discard(root: Path, members: Sequence[str]) -> None:
    remove_tree(_stack_folder(root, members))


class Checkpoints:
    """Saves in the background, and keeps the last checkpoint until the next one is whole."""

    def __init__(self, root: Path, members: Sequence[str]) -> None:
        self._folder = folder = _stack_folder(root, members)
        hosts.on_first(write_json, folder / _MEMBERS, list(members))
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        handlers = {
            # The OCDBT format globs its own path, and loses the arrays if that has a bracket.
            "state": ocp.StandardCheckpointHandler(use_ocdbt=not glob.has_magic(str(folder))),
            "notes": ocp.JsonCheckpointHandler(),
        }
        self._manager = ocp.CheckpointManager(folder, options=options, item_handlers=handlers)

    def save(self, step: int, state: State, notes: dict[str, Any]) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(_changing(state)), notes=ocp.args.JsonSave(notes)
        )
        self._manager.save(step, args=items, force=True)

    def restore(self, like: State) -> tuple[int, State, dict[str, Any]] | None:
        """The latest step, state and notes, laid on the devices as `like` is."""
        if (step := self._manager.latest_step()) is None:
            return None
        shapes = jax.tree.map(ocp.utils.to_shape_dtype_struct, _changing(like))
        # Not strict: on another mesh a stack may end in more or fewer spare places.
        state = ocp.args.StandardRestore(shapes, strict=False)
        items = ocp.args.Composite(state=state, notes=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(step, args=items)
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise UsageError(
                f"The checkpoint {self.latest()} is damaged ({type(error).__name__}). "
                "Delete that folder, and its stage will start again."
            ) from error
        return step, like._replace(**restored["state"]), restored["notes"]

    def latest(self) -> Path | None:
        step = self._manager.latest_step()
        return None if step is None else self._folder / str(step)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._manager.close()  # Waits for a save that is under way.


def _changing(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in ("step", "diverged", "params", "opt_state")}
