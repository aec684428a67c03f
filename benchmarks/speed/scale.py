"""The time and memory of `check`, `adapt` and `predict` as the texts grow in number.

python -m benchmarks.speed.scale [--rows 10000,100000,1000000] [--method auto]

The source and the target each have that many texts. They are the Illness tweets, each with a number
so that no two are equal. The model is a tiny random BERT with a real tokenizer, so what is measured
is the path of the data.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_LAUNCH = Path(__file__).parents[2] / "launch.py"
_TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"


class Measured(NamedTuple):
    status: int
    seconds: float
    processor: float  # Seconds.
    memory: float  # The peak, in GB.
    errors: str


def measure(*words: object) -> Measured:
    """One command, in a process of its own."""
    # A child's peak starts at its parent's, so a small process in between starts it.
    between = (
        "import os, subprocess, sys;"
        "child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "_, status, used = os.wait4(child.pid, 0);"
        "print(os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime, used.ru_maxrss)"
    )
    line = [sys.executable, "-c", between, sys.executable, _LAUNCH, *words]
    started = time.perf_counter()
    done = subprocess.run([*map(str, line)], capture_output=True, text=True, check=True)
    status, processor, peak = map(float, done.stdout.split())
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(
        int(status), time.perf_counter() - started, processor, unit * peak / 1e9, done.stderr
    )


def write_model(folder: Path) -> Path:
    from jaxuda.models.pretrained.hub import find_pretrained
    from tests.support import tiny_bert

    real = find_pretrained(_TOKENIZER, weights=False)
    folder.mkdir()
    tiny_bert.write_model(folder, vocab_size=real.config["vocab_size"])
    (folder / "vocab.txt").unlink()
    shutil.copyfile(real.folder / "tokenizer.json", folder / "tokenizer.json")
    return folder


def write_tweets(folder: Path, rows: int) -> tuple[Path, Path]:
    from jaxuda.config.freeze import freeze
    from jaxuda.data.loading import load_problem

    problem = load_problem(freeze({"data.benchmark": "illness", "data.target": "cancer"}))
    paths = folder / "source.csv", folder / "target.csv"
    for path, domain in zip(paths, (problem.sources[0], problem.target_test), strict=True):
        with path.open("w", newline="", encoding="utf-8") as file:
            (writer := csv.writer(file)).writerow(["id", "text", "label"])
            for row in range(rows):
                at = row % len(domain)
                writer.writerow([row, f"{domain.texts[at]} {row}", domain.labels[at]])
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="10000,100000,1000000")
    parser.add_argument("--method", default="auto")
    flags = parser.parse_args()
    print("| Texts a side | check | adapt | predict |\n| --- | --- | --- | --- |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        model = write_model(Path(scratch, "model"))
        for rows in map(int, flags.rows.split(",")):
            source, target = write_tweets(Path(scratch), rows)
            given = (
                "--source",
                source,
                "--target",
                target,
                "--model",
                model,
                "--method",
                flags.method,
            )
            run, output = ("--workdir", Path(scratch, f"run{rows}")), Path(scratch, "out.csv")
            cells = []
            for words in (
                ("check", *given),
                ("adapt", *given, *run, "--steps=20"),
                ("predict", *run, "--input", target, "--output", output, "--keep=id"),
            ):
                if (found := measure(*words)).status:
                    sys.exit(found.errors)
                cells.append(f"{found.seconds:.0f} s, {found.memory:.2f} GB")
            print(f"| {rows:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
