"""TensorBoard's event files."""

import contextlib
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from jaxuda.system.storage import is_remote, remove_tree, write_whole

logger = logging.getLogger(__name__)

_COPIES_AT_ONCE = 8
_FLUSH_SECONDS = 10


class Events:
    """A bucket cannot append, so it gets a copy of them at each `upload`."""

    def __init__(self, folder: Path, names: Sequence[str], step: int) -> None:
        """With a subfolder of each name, from `step` on."""
        self._folder = folder
        self._local = local = Path(tempfile.mkdtemp()) if is_remote(folder) else folder
        self._threads = futures.ThreadPoolExecutor(_COPIES_AT_ONCE, "jaxuda-events")
        self._copies: list[futures.Future[None]] = []
        # Not SummaryWriter: on a full disk its thread dies, and the next event waits for ever.
        self._writers: list[EventsWriter] = []
        self._flushed, self._flushes = time.monotonic(), list[futures.Future[None]]()
        with self._writing():
            for name in names:
                (local / name).mkdir(parents=True, exist_ok=True)
                self._writers.append(
                    EventsWriter(str(local / name / "events"), f".{time.time_ns()}")
                )
                # It hides the steps that a killed process logged after its last save.
                restart = Event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
                self._writers[-1].write_event(restart)

    def add(self, run: int, values: dict[str, float], step: int) -> None:
        if not self._writers:
            return
        scalars = [Summary.Value(tag=name, simple_value=float(x)) for name, x in values.items()]
        with self._writing():
            event = Event(wall_time=time.time(), step=step, summary=Summary(value=scalars))
            self._writers[run].write_event(event)
            if time.monotonic() > self._flushed + _FLUSH_SECONDS:
                self._flushed = time.monotonic()
                self._flushes = [x for x in self._flushes if not x.done()]
                self._flushes.append(self._threads.submit(self._flush))

    def _flush(self) -> None:
        """In the background, as it waits for the disk."""
        with self._writing():
            for writer in self._writers:
                writer.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # Curves are not worth a job.
            self._writers = []
            logger.warning("TensorBoard's events are not written: %s.", error.strerror)

    def upload(self) -> None:
        """Starts a copy in the background, unless one is still under way."""
        if self._local is not self._folder and all(copy.done() for copy in self._copies):
            self._copies = [self._threads.submit(self._copy, x) for x in self._local.glob("*/*")]

    def close(self) -> None:
        futures.wait([*self._copies, *self._flushes])
        with self._writing():
            for writer in self._writers:
                writer.close()
        self.upload()
        self._threads.shutdown()
        if self._local is not self._folder:
            remove_tree(self._local)

    def _copy(self, path: Path) -> None:
        try:
            write_whole(self._folder / path.parent.name / path.name, path.read_bytes())
        except Exception as error:  # Of any kind: curves are not worth a job.
            logger.warning("TensorBoard's events were not copied: %s", error)
