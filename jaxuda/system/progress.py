"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import contextlib
import datetime
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from jaxuda.system import hosts

_SECONDS_BETWEEN_LINES = 15

Show = Callable[[int, str], None]


class _Bars:
    """A terminal has room for one live display, which stages that train at once share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shown: Progress | None = None

    @contextlib.contextmanager
    def adding(self, console: Console, title: str, done: int, total: int) -> Iterator[Show]:
        with self._lock:
            if self._shown is None:
                texts = "{task.description}", "{task.fields[text]}"
                name, status = (TextColumn(text, markup=False) for text in texts)
                columns = name, BarColumn(24), MofNCompleteColumn(), status
                self._shown = Progress(*columns, console=console, redirect_stdout=False)
                self._shown.start()
            bars = self._shown
            own = bars.add_task(title, total=total, completed=done, text="compiling")
        try:
            yield lambda done, status: bars.update(own, completed=done, text=status)
        finally:
            with self._lock:
                if len(bars.tasks) == 1:
                    bars.stop()
                    self._shown = None
                else:  # Its last state stays above the others.
                    last = bars.make_tasks_table(task for task in bars.tasks if task.id == own)
                    bars.remove_task(own)
                    bars.console.print(last)


_BARS = _Bars()


@contextlib.contextmanager
def progress_bar(title: str, done: int, total: int, visible: bool) -> Iterator[Show]:
    """Gives a function that takes how much is done, and a status to show after the count."""
    console = Console(stderr=True)
    if not (visible and hosts.is_first()):
        yield lambda done, status: None
    elif console.is_interactive or console.is_jupyter:
        with _BARS.adding(console, title, done, total) as show:
            yield show
    else:
        printed = -float("inf")

        def print_line(done: int, status: str) -> None:
            nonlocal printed
            if done == total or time.monotonic() - printed >= _SECONDS_BETWEEN_LINES:
                console.out(f"{title} {done}/{total} {status}", highlight=False)
                printed = time.monotonic()

        yield print_line


def pace(done: int, left: int, seconds: float, unit: str) -> str:
    rate = done / max(seconds, 1e-9)
    return f"{rate:.1f} {unit}/s, {datetime.timedelta(seconds=round(left / rate))} left"
