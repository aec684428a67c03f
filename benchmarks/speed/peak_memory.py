"""Each side's peak memory on a CPU, over a few steps in a process of its own.

python -m benchmarks.speed.peak_memory [WORKLOAD ...]

Ours is `bench`, with its compiled steps already cached. The peer is eager, in the same dtype, on
length-grouped batches. Its process also imports JAX, for the batches and the first values, but
loads no weights into it.
"""

import argparse
import json
import subprocess
import sys

import jax
import numpy as np

from benchmarks.speed.racing import print_header, print_row
from benchmarks.speed.workloads import TRAINING, WORKLOADS, prepare
from jaxuda.models.pretrained.hub import find_pretrained
from jaxuda.system.allocator import keep_freed_memory
from jaxuda.training.costs import peak_memory

_STEPS = 5


def ours(name: str) -> int:
    config, changes = WORKLOADS[name].keys(large=False)
    flags = [f"--config.{key}={value}" for key, value in changes.items()]
    flags += ["--config", config, "--stage", WORKLOADS[name].stage, "--steps", str(_STEPS - 2)]
    return json.loads(_python("launch.py", "bench", "--json", *flags))[0]["peak_memory"]


def peer(name: str) -> int:
    from benchmarks.speed.compare_training import peer_steps
    from benchmarks.speed.peer.batches import grouped
    from benchmarks.speed.peer.steps import Trainer

    keep_freed_memory()
    abstract, stage, *_ = prepare(WORKLOADS[name].config(large=False), WORKLOADS[name].stage)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), abstract.frozen)  # Never touched.
    trainer = Trainer(
        find_pretrained(abstract.name).folder,
        stage,
        stage.first_params(blank),
        "cpu",
        stage.model.dtype,
    )
    peer_steps(trainer, grouped(stage, _STEPS), _STEPS)(0)
    return peak_memory(jax.devices()[0])


def _python(*arguments: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, check=True, text=True
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=TRAINING)
    parser.add_argument("--peer", metavar="WORKLOAD", help="print only the peer's bytes")
    flags = parser.parse_args()
    if flags.peer:
        print(peer(flags.peer))
        return
    print_header("Workload", "jaxuda, GB", "Peer, GB")
    for name in flags.workloads:
        theirs = int(_python("-m", "benchmarks.speed.peak_memory", "--peer", name))
        ours(name)  # Fills the cache.
        print_row(name, f"{ours(name) / 1e9:.1f}", f"{theirs / 1e9:.1f}")


if __name__ == "__main__":
    main()
