"""Holds back SIGTERM and Ctrl-C until the loop has saved, on every host if any one gets it."""

import contextlib
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxuda.system import hosts, workers
from jaxuda.training.sharding import replicated

_STOPPING = (signal.SIGTERM, signal.SIGINT)
_LAG = 2  # A vote is read this many calls after it is cast, so that no call waits for it.


@contextlib.contextmanager
def deferred_stop(mesh: Mesh) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a stop was asked for, and stops at the block's end.

    Every host must call that function once in each call of the step, and all get the same answer.
    """
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        received.append(number)

    # Only the main thread may set a handler.
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _STOPPING if in_main}
    try:
        largest = largest_of_hosts(mesh)
        yield lambda: bool(largest(len(received))) or workers.is_asked_to_stop()
        first = max(hosts.from_each(received[0] if received else 0))
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if first:
        raise KeyboardInterrupt if first == signal.SIGINT else SystemExit(128 + first)
    if workers.is_asked_to_stop():
        raise workers.Stopped


def largest_of_hosts(mesh: Mesh) -> Callable[[int], int]:
    """Takes this host's vote. With several hosts, gives the largest of a few calls ago, or 0."""
    if not hosts.several():
        return lambda own: own
    spread = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    largest = jax.jit(jax.numpy.max, out_shardings=replicated(mesh))
    counting: deque[jax.Array] = deque()

    def vote(own: int) -> int:
        ballot = np.array([own], np.int32)
        ballots = jax.make_array_from_callback((mesh.size,), spread, lambda _: ballot)
        counting.append(largest(ballots))
        return int(counting.popleft()) if len(counting) > _LAG else 0

    return vote
