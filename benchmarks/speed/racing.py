"""Times several sides in turns, since the same timing drifts from one minute to the next."""

import contextlib
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

ROOT = Path(__file__).parents[2]
# Takes a turn's number, does its work to the end, and gives how much that was.
Side = Callable[[int], float]
Name = TypeVar("Name")

_OWN_SIDE: list[Side] = []


def race(sides: Mapping[Name, Side], turns: int) -> dict[Name, np.ndarray]:
    """Each side's work a second, in each turn. Turn 0 is not timed."""
    rates: dict[Name, list[float]] = {name: [] for name in sides}
    for turn in range(turns + 1):
        for name, side in sides.items():
            started = time.perf_counter()
            rates[name].append(side(turn) / (time.perf_counter() - started))
    return {name: np.array(found[1:]) for name, found in rates.items()}


def fastest(rates: Mapping[Name, np.ndarray]) -> Name:
    return max(rates, key=lambda name: np.median(rates[name]))


def speed_up(rates: Mapping[object, np.ndarray], peer: object) -> str:
    """The median over the turns, and the range."""
    if peer not in rates:
        return ""
    ratios = rates["ours"] / rates[peer]
    return f"{np.median(ratios):.2f} ({ratios.min():.1f} to {ratios.max():.1f})"


@contextlib.contextmanager
def in_own_process(make_side: Callable[..., Side], *arguments: object) -> Iterator[Side]:
    """Or one side's freed memory would be cut up by the other's."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as process:
        process.submit(_start, make_side, *arguments).result()
        yield lambda turn: process.submit(_take_turn, turn).result()


def _start(make_side: Callable[..., Side], *arguments: object) -> None:
    _OWN_SIDE.append(make_side(*arguments))


def _take_turn(turn: int) -> float:
    return _OWN_SIDE[0](turn)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """That commit's tree, in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)
