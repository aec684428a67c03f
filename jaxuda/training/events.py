"""TensorBoard's event files, which the first host writes."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorboardX import SummaryWriter

from jaxuda import hosts
from jaxuda.storage import is_remote, write_whole

logger = logging.getLogger(__name__)


class Events:
    """For a bucket, which cannot append, they are kept on the disk and copied at each `upload`."""

    def __init__(self, folder: Path, local: Path, names: Sequence[str], step: int) -> None:
        self._folder, self._local = folder, local
        # `purge_step` hides the steps that a killed process logged after its last save.
        self.writers = [
            SummaryWriter(str(local / name), purge_step=step + 1, flush_secs=10) for name in names
        ]

    def add(self, run: int, values: dict[str, float], step: int) -> None:
        if self.writers:
            for name, value in values.items():
                self.writers[run].add_scalar(name, value, step)

    def upload(self) -> None:
        if self._local is self._folder:
            return
        try:
            for path in self._local.glob("*/*"):
                write_whole(self._folder / path.parent.name / path.name, path.read_bytes())
        except Exception as error:  # Of any kind: curves are not worth a job.
            logger.warning("TensorBoard's events were not copied: %s", error)


@contextlib.contextmanager
def open_events(folder: Path, names: Sequence[str], step: int) -> Iterator[Events]:
    """With a subfolder of each name, from `step` on."""
    with contextlib.ExitStack() as closing:
        local = folder
        if is_remote(folder):
            local = Path(closing.enter_context(tempfile.TemporaryDirectory()))
        events = Events(folder, local, names if hosts.is_first() else [], step)
        closing.callback(events.upload)
        for writer in events.writers:
            closing.enter_context(writer)
        yield events
