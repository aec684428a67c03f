"""A benchmark that keeps a file for each target and seed, and so runs none of them twice."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxuda.evaluation.significance import compare
from jaxuda.system.allocator import keep_freed_memory
from jaxuda.system.storage import read_json, write_json

Cell = dict[str, Any]


def parse_flags(name: str, description: str, targets: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("targets", nargs="*", default=targets, help="as in cough or cough,rare")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], help="or none")
    parser.add_argument("--workdir", type=Path, default=Path("runs", name))
    parser.add_argument("--results", type=Path, default=Path("results", name))
    return parser.parse_args()


def fill(flags: argparse.Namespace, measure: Callable[[str, int], Cell]) -> list[Cell]:
    """Measures the cells that the results lack, and returns all that they then have."""
    keep_freed_memory()
    for seed in flags.seeds:
        for target in flags.targets:
            if not (path := flags.results / f"{target}-seed{seed}.json").exists():
                write_json(path, measure(target, seed))
    return [*map(read_json, sorted(flags.results.glob("*.json")))]


def paired_gain(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The mean difference and, if there are several cells, its 95% interval."""
    gain = compare(ours, theirs)
    interval = " ({:+.1f} to {:+.1f})".format(*gain.interval) if gain.interval else ""
    return f"{gain.difference:+.1f}{interval}"
