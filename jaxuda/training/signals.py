"""Holds back SIGTERM and Ctrl-C until the loop has saved, on every host if any one gets it."""

import contextlib
import signal
from collections import deque
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxuda.system import hosts
from jaxuda.system.signals import handling
from jaxuda.training.sharding import replicated

_LAG = 2  # A vote is read this many calls after it is cast, so that no call waits for it.


@contextlib.contextmanager
def deferred_stop(mesh: Mesh) -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a stop was asked for, and stops at the block's end.

    Every host must call that function once in each call of the step, and all get the same answer.
    """
    received: list[int] = []

    def note(number: int) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        received.append(number)

    with handling(signal.SIGTERM, note), handling(signal.SIGINT, note):
        largest = largest_of_hosts(mesh)
        yield lambda: bool(largest(len(received)))
        first = max(hosts.from_each(received[0] if received else 0))
    if first:
        raise KeyboardInterrupt if first == signal.SIGINT else SystemExit(128 + first)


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
