"""Fills the card until a stack no longer fits, and checks that the engine finishes it in parts.

python -m benchmarks.kit.out_of_memory [--runs 60]
"""

import argparse
import dataclasses
import logging
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

from benchmarks.speed.workloads import WORKLOADS, prepare
from jaxuda.commands.bench import stages_like
from jaxuda.config.schema import MeshConfig, TrainConfig
from jaxuda.models.backbone import with_random_weights
from jaxuda.system.allocator import tune_allocators
from jaxuda.system.compile_cache import enable_compile_cache
from jaxuda.training.engine import Engine
from jaxuda.training.sizing import size_step
from jaxuda.training.stacking import Stack

_ROOM = 0.75  # Of what the stack needs.
_BLOCK = 2**28


def fill_but_for(room: float) -> list[jax.Array]:
    """The engine sizes a stack by the whole pool, so it does not see these."""
    stats = jax.local_devices()[0].memory_stats()
    blocks = int(stats["bytes_limit"] - stats["bytes_in_use"] - room) // _BLOCK
    return jax.block_until_ready([jnp.zeros(_BLOCK, jnp.uint8) for _ in range(blocks)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    runs = parser.parse_args().runs
    logging.basicConfig(format="%(message)s")
    tune_allocators()
    enable_compile_cache()
    workload = WORKLOADS["classification"]
    config = workload.config(large=True, more={"train.steps": 4, "model.scan": True})
    abstract, stage, *_ = prepare(config, workload.stage)
    backbone, stages = with_random_weights(abstract), stages_like([stage], runs)
    needs, _ = size_step(Stack(stages, jax.local_devices()[:1]), backbone.frozen)
    has_pool = jax.default_backend() != "cpu"
    held = fill_but_for(_ROOM * (needs.state + needs.working)) if has_pool else []
    print(
        f"The stack needs {sum(needs) / 1e9:.1f} GB, and {len(held) * _BLOCK / 1e9:.1f} are held."
    )

    with tempfile.TemporaryDirectory() as folder:
        train = dataclasses.replace(TrainConfig(), progress=False)
        results = Engine(Path(folder), backbone, MeshConfig(1, runs), train).run(stages)
    sizes = sorted({result.summary["stacked_runs"] for result in results})
    print(f"All {len(results)} runs finished, in stacks of {sizes}.")
    if has_pool and sizes == [runs]:
        sys.exit("The memory did not run out, so this showed nothing.")


if __name__ == "__main__":
    main()
