"""Checks on a real batch that the fast forms of a step agree with the plain ones.

python -m benchmarks.kit.agreement [WORKLOAD ...] [--large]

The weights are random, and dropout is on. It exits 1 if a comparison is out of bounds.
"""

import argparse
import dataclasses
import sys
from typing import Any

import jax
import numpy as np

from benchmarks.speed.racing import print_header, print_row
from benchmarks.speed.workloads import WORKLOADS, prepare
from jaxuda.commands.bench import stages_like
from jaxuda.models.backbone import with_random_weights
from jaxuda.models.peft import Params
from jaxuda.system.compile_cache import enable_compile_cache
from jaxuda.training.sharding import put_weights
from jaxuda.training.stacking import Stack
from jaxuda.training.stage import Stage

MOST_LOSS_ERROR, LEAST_COSINE = 0.01, 0.99


def first_step(stage: Stage, frozen: Params, runs: int = 1, **how: Any) -> tuple[float, np.ndarray]:
    """The first run's loss, and its gradient up to a factor, as Adam's first moment has it."""
    model = dataclasses.replace(stage.model, scan=True, **how)  # Quick to compile.
    copies = stages_like([dataclasses.replace(stage, model=model)], runs)
    stack = Stack(copies, jax.local_devices()[:1], given_steps_per_call=1)
    given = put_weights(frozen, stack.mesh), stack.feed().load(0).batches, stack.keys()
    with jax.default_matmul_precision("highest" if model.dtype == "float32" else "default"):
        state, metrics = stack.step_function()(stack.first_state(frozen), *given)
    moments = jax.tree.leaves_with_path(state.opt_state)
    first = [np.ravel(x[0]) for path, x in moments if ".mu" in jax.tree_util.keystr(path)]
    return float(metrics["loss"][0]), np.concatenate(first, dtype=float)


def gaps(stage: Stage, frozen: Params) -> dict[str, tuple[float, float]]:
    """For each comparison: the loss's relative error, and the cosine between the gradients."""
    fused = {"attention": "cudnn" if jax.default_backend() == "gpu" else "xla"}
    forms = {
        "float32": {"attention": "plain", "dtype": "float32"},
        "bfloat16": {"attention": "plain"},
        "fused": fused,
        "stacked": fused | {"runs": 3},
    }
    found = {name: first_step(stage, frozen, **how) for name, how in forms.items()}

    def gap(ours: str, theirs: str) -> tuple[float, float]:
        (loss, x), (their_loss, y) = found[ours], found[theirs]
        return abs(loss / their_loss - 1), x @ y / np.linalg.norm(x) / np.linalg.norm(y)

    return {
        "bfloat16 against float32": gap("bfloat16", "float32"),
        "fused against plain": gap("fused", "bfloat16"),
        "stacked against alone": gap("stacked", "fused"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["masking", "gpt2_classification", "cepc_grid"]
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=usual)
    parser.add_argument("--large", action="store_true", help="the papers' shapes")
    enable_compile_cache()
    flags, sound = parser.parse_args(), True
    print_header("Workload", "Comparison", "Error of the loss", "Cosine of the gradients")
    for name in flags.workloads:
        config = WORKLOADS[name].config(flags.large, {"model.dtype": "bfloat16"})
        abstract, stage, *_ = prepare(config, WORKLOADS[name].stage)
        for title, (error, cosine) in gaps(stage, with_random_weights(abstract).frozen).items():
            print_row(name, title, f"{error:.1e}", f"{cosine:.4f}")
            sound &= error < MOST_LOSS_ERROR and cosine > LEAST_COSINE
    sys.exit(not sound)


if __name__ == "__main__":
    main()
