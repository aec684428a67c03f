"""Each side's peak memory on a CPU, over a few steps in a process of its own.

python -m benchmarks.peak_memory [WORKLOAD ...]

Ours is `bench`, with its compiled steps already cached. The peer's process also imports JAX, for
the batches and the first values, but loads no weights into it.
"""

import json
import subprocess
import sys

import jax
import numpy as np

from benchmarks.racing import print_header, print_row
from benchmarks.workloads import WORKLOADS, prepare
from jaxuda.cli.allocator import keep_freed_memory
from jaxuda.models.hub import find_pretrained
from jaxuda.training.peaks import peak_memory

_STEPS = 5


def ours(name: str) -> int:
    config, changes = WORKLOADS[name].keys(large=False)
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    flags += ["--config", config, "--stage", WORKLOADS[name].stage, "--steps", str(_STEPS - 2)]
    return json.loads(_python("launch.py", "bench", "--json", *flags))[0]["peak_memory"]


def peer(name: str) -> int:
    from benchmarks.compare import peer_steps, shuffled
    from benchmarks.peer_steps import Trainer

    keep_freed_memory()
    outline, stage, _ = prepare(WORKLOADS[name].config(large=False), WORKLOADS[name].stage)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), outline.frozen)  # Never touched.
    trainer = Trainer(find_pretrained(outline.name).folder, stage, stage.first_params(blank), "cpu")
    peer_steps(trainer, shuffled(stage), _STEPS)(0)
    return peak_memory(jax.devices()[0])


def _python(*arguments: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, check=True, text=True
    ).stdout


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        print(peer(sys.argv[2]))
    else:
        print_header("Workload", "jaxuda, GB", "Eager peer, GB")
        for name in sys.argv[1:] or [n for n, one in WORKLOADS.items() if not one.predicts]:
            theirs = int(_python("-m", "benchmarks.peak_memory", "--peer", name))
            print_row(name, f"{ours(name) / 1e9:.1f}", f"{theirs / 1e9:.1f}")
