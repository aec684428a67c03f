"""Checks and times jaxuda on one GPU. It is the main program of the file that pack.py writes.

python3 jaxuda-kit.pyz OUTPUT_FOLDER [PART ...] [--tiny]

Each part writes OUTPUT_FOLDER/PART.txt, and is stopped short of 9 minutes. With no PART, all run,
the most telling first, and are stopped at 25 minutes in all. This file needs only Python itself.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

PACKAGES, DATA, MODEL = "packages", "data", "all-MiniLM-L6-v2"  # The kit's folders.

_PART_SECONDS, _ALL_SECONDS = 510, 1470
_IMPORTS = "import jaxuda.cli.commands, jaxuda.runs.train, jaxuda.reports.plots, tensorboardX"
_CHECK = f"{_IMPORTS}, jax; print(jax.__version__, jax.devices()[0].device_kind); "
_CHECK += "print(jax.default_backend())"
# JAX would otherwise take most of the card, and leave PyTorch none.
_SHARING_THE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Command(NamedTuple):
    words: str  # Python's.
    environment: Mapping[str, str] = {}


def parts(tiny: bool) -> dict[str, list[Command]]:
    runs, grid, steps, turns, texts = (2, 2, 1, 1, 20) if tiny else (60, 15, 64, 3, 4000)
    bench = "launch.py bench --random_weights --devices 1"
    feuda = f"{bench} --config feuda/amazon --stage classification"
    compare = f"-m benchmarks.speed.compare --large --turns {turns} --predicted {texts}"
    cepc = f"launch.py --config cepc/incident_cpu --config.model.name={MODEL} --workdir cepc"
    cepc += " --config.sweep.methods=source_only,cepc --config.train.progress=false"
    if tiny:
        cepc += " --config.train.steps=2 --config.cepc.lambdas=1 --config.data.shots=50"
        cepc += " --config.data.cut_unlabelled=true --config.data.max_length=16"
    few = min(steps, 8)
    return {
        "first": [
            Command(f"{feuda} --runs {runs},1 --steps {steps}"),
            Command("-m benchmarks.kit.agreement --large classification"),
            Command(
                f"{compare} --eager --runs {runs} --steps {min(steps, 32)} classification",
                _SHARING_THE_CARD,
            ),
        ],
        "cepc": [
            Command(cepc),
            Command("launch.py predict --workdir cepc/cepc-seed0 --input tweets.csv"),
            Command(f"{bench} --config cepc/incident --stage lambda --runs {grid} --steps {steps}"),
        ],
        "ahead": [Command(f"-m benchmarks.kit.ahead --runs {runs} --steps {steps}")],
        "memory": [Command(f"-m benchmarks.kit.out_of_memory --runs {runs}")],
        "profile": [
            Command(f"{feuda} --runs {runs},1 --steps {few} --trace trace"),
            Command("-m benchmarks.kit.profile trace"),
        ],
        "resume": [Command("-m benchmarks.kit.resume")],
        "others": [
            Command("-m benchmarks.kit.agreement --large gpt2_classification cepc_grid"),
            Command(
                f"{compare} --eager --steps {few} cepc_grid bert_prediction", _SHARING_THE_CARD
            ),
            Command(f"{compare} --runs {runs} --steps {few} classification", _SHARING_THE_CARD),
        ],
    }


class Kit:
    """The unpacked files, and the environment in which they run."""

    def __init__(self, folder: Path, tiny: bool) -> None:
        with zipfile.ZipFile(sys.argv[0]) as archive:
            archive.extractall(folder)
        (folder / "tweets.csv").write_text("text\nThe river has flooded our street.\nNice day.\n")
        self._folder = folder
        self._python = [sys.executable, *(["-m", "benchmarks.kit.shrunk"] if tiny else [])]
        paths = [str(folder), str(folder / PACKAGES), os.environ.get("PYTHONPATH", "")]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONUNBUFFERED": "1",
            "JAXUDA_DATA": str(folder / DATA),
            "HF_HUB_OFFLINE": "1",
        }

    def check(self, needs_gpu: bool) -> None:
        """Once, so that a missing package does not fail each part in turn."""
        words = [sys.executable, "-c", _CHECK]
        done = subprocess.run(
            words, cwd=self._folder, env=self._environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{done.stderr}\nThis host cannot import jaxuda.")
        versions, platform = done.stdout.splitlines()[-2:]
        if needs_gpu and platform != "gpu":
            sys.exit(f"{done.stderr}\nJAX sees no GPU. To try the kit on a CPU, add --tiny.")
        print(f"jax {versions}", flush=True)

    def run(self, command: Command, deadline: float, log: TextIO) -> bool:
        """Whether it ended well. What it prints goes to the `log` and to the screen."""

        def say(line: str) -> None:
            for file in (log, sys.stdout):
                print(line.rstrip("\n"), file=file, flush=True)

        say(f"$ python {command.words}")
        started = time.monotonic()
        if started >= deadline:
            say("Skipped: the time is up.")
            return False
        with subprocess.Popen(
            [*self._python, *command.words.split()],
            cwd=self._folder,
            env={**self._environment, **command.environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as process:
            timer = threading.Timer(deadline - started, _kill, [process])
            timer.start()
            try:
                for line in process.stdout:
                    say(line)
                process.wait()
            finally:
                timer.cancel()
                _kill(process)
        late = ", stopped as the time is up" if time.monotonic() >= deadline else ""
        say(f"Exit status {process.returncode} after {time.monotonic() - started:.0f} s{late}.\n")
        return process.returncode == 0


def _kill(process: subprocess.Popen) -> None:
    """With any process that it started, which may hold the card."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    end = time.monotonic() + _ALL_SECONDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUTPUT_FOLDER")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts(tiny=False)))
    parser.add_argument("--tiny", action="store_true", help="tiny shapes, to try the kit on a CPU")
    flags = parser.parse_args()
    known, failed = parts(flags.tiny), []
    if strangers := [name for name in flags.parts if name not in known]:
        parser.error(f"no such part: {', '.join(strangers)}. The parts are: {', '.join(known)}")
    flags.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        kit = Kit(Path(scratch), flags.tiny)
        kit.check(needs_gpu=not flags.tiny)
        for name in dict.fromkeys(flags.parts or known):
            deadline = min(time.monotonic() + _PART_SECONDS, end)
            with (flags.output / f"{name}.txt").open("w") as log:
                outcomes = [kit.run(command, deadline, log) for command in known[name]]
            if not all(outcomes):
                failed.append(name)
    print(f"Failed or unfinished: {', '.join(failed)}" if failed else "Every part ended well.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
