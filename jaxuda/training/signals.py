"""Holds back SIGTERM and Ctrl-C until the loop has saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_STOPPING = (signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether a stop was asked for, and stops at the block's end."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        received.append(number)

    # Only the main thread may set a handler.
    in_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in _STOPPING if in_main}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
