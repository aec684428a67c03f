"""What a CPU's workers gain in a sweep, and what scores during training cost.

python -m benchmarks.sweep workers [--turns N]
python -m benchmarks.sweep scores [--turns N]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jaxuda
from jaxuda.config.files import SHIPPED
from jaxuda.data.loading import load_problem
from jaxuda.system.allocator import tune_allocators
from jaxuda.system.run_files import read_record

_KEYS = {
    "method": "source_only",
    "data.benchmark": "example",
    "data.target": "concerts",
    "train.progress": False,
}


def _run(keys: dict[str, object], folder: Path) -> float:
    """The seconds of the whole command."""
    flags = [f"--config.{key}={value}" for key, value in (_KEYS | keys).items()]
    launch = Path(SHIPPED).with_name("launch.py")
    command = [sys.executable, launch, "--config=cepc/incident_cpu", f"--workdir={folder}", *flags]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def workers(keys: dict[str, object], turns: int, scratch: Path) -> None:
    keys |= {"sweep.seeds": "0,1,2,3"}
    ratios = []
    for turn in range(turns):
        folders = scratch / f"one{turn}", scratch / f"all{turn}"
        one, every = _run(keys | {"mesh.workers": 1}, folders[0]), _run(keys, folders[1])
        ours, theirs = ([*map(Path.read_bytes, sorted(x.glob("*/model/*")))] for x in folders)
        print(f"One worker {one:.0f} s, all {every:.0f} s. The same bits: {ours == theirs}.")
        ratios.append(one / every)
    print(f"Speed-up: {statistics.median(ratios):.2f}")


def scores(keys: dict[str, object], turns: int, scratch: Path) -> None:
    every = int(str(keys["train.steps"])) // 10
    for turn in range(turns):
        found = []
        for name, more in {"plain": {}, "scored": {"train.eval_every": every}}.items():
            whole = _run(keys | more, folder := scratch / f"{name}{turn}")
            [stage] = json.loads((folder / "metrics.json").read_text())["stages"]
            found.append(f"{whole:.1f} s, with {stage['seconds']:.1f} of steps")
        model, passes = jaxuda.load(folder), []
        texts = _scored_texts(folder)
        for _ in range(1 + 10):  # The first compiles.
            started = time.perf_counter()
            for side in texts:
                model.predict_proba(side)
            passes.append(time.perf_counter() - started)
        print(f"Plain: {found[0]}. Scored: {found[1]} and {stage['eval_seconds']:.1f} of scoring.")
        print(
            f"The same ten passes alone: {sum(passes[1:]):.1f} s, and {passes[0]:.1f} s at first."
        )


def _scored_texts(folder: Path) -> list[list[object]]:
    problem = load_problem(read_record(folder).config)
    return [[*problem.source_test.texts], [*problem.target_test.texts]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["workers", "scores"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=30)
    flags = parser.parse_args()
    tune_allocators()
    with tempfile.TemporaryDirectory() as scratch:
        _run({"train.steps": 2}, Path(scratch, "warm"))  # It fills the cache of compiled programs.
        part = {"workers": workers, "scores": scores}[flags.part]
        part({"train.steps": flags.steps}, flags.turns, Path(scratch))


if __name__ == "__main__":
    main()
