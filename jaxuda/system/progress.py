"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from jaxuda.system import hosts

_SECONDS_BETWEEN_LINES = 15
_STATUS = "{task.fields[status]}"

Show = Callable[[int, str], None]


@contextlib.contextmanager
def progress_bar(title: str, done: int, total: int, visible: bool) -> Iterator[Show]:
    """Gives a function that takes how much is done, and a status to show after the count."""
    console = Console(stderr=True)
    if not (visible and hosts.is_first()):
        yield lambda done, status: None
    elif console.is_interactive or console.is_jupyter:
        name, status = (TextColumn(x, markup=False) for x in ("{task.description}", _STATUS))
        columns = name, BarColumn(24), MofNCompleteColumn(), status
        with Progress(*columns, console=console, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total, completed=done, status="compiling")
            yield lambda done, status: bar.update(task, completed=done, status=status)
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
