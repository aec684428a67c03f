"""What a CPU's workers gain in a sweep, and what scores during training cost.

python -m benchmarks.speed.sweep workers [--turns N] [--steps N]
python -m benchmarks.speed.sweep scores [--turns N] [--steps N]

The two sides take turns, once their programs are compiled.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jaxuda
from benchmarks.speed.racing import ROOT, race, speed_up
from jaxuda.config.freeze import freeze
from jaxuda.config.layers import override
from jaxuda.data.loading import load_problem
from jaxuda.system.allocator import tune_allocators

_CONFIG = "cepc/incident_cpu"
_KEYS = {"method": "source_only", "data.benchmark": "example", "data.target": "concerts"}


class _Timed(NamedTuple):
    seconds: float
    metrics: list[dict[str, Any]]
    models: list[bytes]


def _run(keys: dict[str, Any]) -> _Timed:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        metrics = jaxuda.run(keys, folder)
        seconds = time.perf_counter() - started
        return _Timed(
            seconds, metrics, [x.read_bytes() for x in sorted(Path(folder).rglob("model/*"))]
        )


def workers(keys: dict[str, Any], turns: int) -> None:
    """Whole commands, since a process splits its CPU only once."""

    def command(count: int, turn: int) -> int:
        flags = [f"--config.{key}={value}" for key, value in _KEYS.items()]
        flags += [f"--config.train.steps={keys['train.steps']}", "--config.sweep.seeds=0,1"]
        with tempfile.TemporaryDirectory() as folder:
            flags += ["--config", _CONFIG, f"--config.mesh.workers={count}", "--workdir", folder]
            subprocess.run(
                [sys.executable, ROOT / "launch.py", *flags], capture_output=True, check=True
            )
        return 1

    sides = {"ours": functools.partial(command, 2), "one": functools.partial(command, 1)}
    print(f"Two workers over one: {speed_up(race(sides, turns), 'one')}")


def scores(keys: dict[str, Any], turns: int) -> None:
    problem = load_problem(freeze(keys))
    with tempfile.TemporaryDirectory() as folder:
        jaxuda.run(keys | {"train.steps": 1}, folder)
        model = jaxuda.load(folder)
    for _ in range(turns):
        plain, scored = _run(keys), _run(keys | {"train.eval_every": keys["train.steps"] // 10})
        started = time.perf_counter()
        for side in (problem.source_test, problem.target_test) * 10:
            model.predict_proba([*side.texts])
        alone, inside = (
            time.perf_counter() - started,
            scored.metrics[0]["stages"][0]["eval_seconds"],
        )
        print(
            f"Plain {plain.seconds:.1f} s, scored {scored.seconds:.1f} s, of which {inside:.1f} s "
            f"are scoring. Ten passes alone take {alone:.1f} s. "
            f"The same bits: {plain.models == scored.models}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["workers", "scores"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20)
    flags = parser.parse_args()
    tune_allocators()
    keys = override(jaxuda.get_config(_CONFIG), _KEYS | {"train.progress": False})
    _run(keys | {"train.steps": 2})
    part = {"workers": workers, "scores": scores}[flags.part]
    part(keys | {"train.steps": flags.steps}, flags.turns)


if __name__ == "__main__":
    main()
