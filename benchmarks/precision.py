"""Checks bfloat16 against float32 on a real batch: the loss, and the gradient's direction.

python -m benchmarks.precision [--large]

The weights are random. It exits 1 if a workload is out of bounds.
"""

import dataclasses
import sys

import jax
import numpy as np

from benchmarks.racing import print_header, print_row
from benchmarks.workloads import WORKLOADS, prepare
from jaxuda.models.backbone import with_random_weights
from jaxuda.models.peft import Params
from jaxuda.training.forward import Forward
from jaxuda.training.stacking import Run, Stack
from jaxuda.training.stage import Batches, Stage

MOST_LOSS_ERROR, LEAST_COSINE = 0.01, 0.99


def gaps(stage: Stage, frozen: Params) -> tuple[float, float]:
    """The loss's relative error, and the cosine between the gradients. Dropout's bits are alike."""
    stacked = Stack([Run("", stage)], jax.local_devices()[:1]).feed().load(0).batches
    batches = jax.tree.map(lambda x: np.asarray(x)[0], stacked)

    def evaluate(dtype: str) -> tuple[float, np.ndarray]:
        model = dataclasses.replace(stage.model, dtype=dtype, scan=True)

        def loss(params: Params, frozen: Params, batches: Batches) -> jax.Array:
            forward = Forward(model, frozen, params, jax.random.key(0))
            return stage.loss(forward, batches, stage.options, 0.5)[0]

        with jax.default_matmul_precision("highest" if dtype == "float32" else "default"):
            value, grads = jax.jit(jax.value_and_grad(loss))(
                stage.first_params(frozen), frozen, batches
            )
        return float(value), np.concatenate(
            [np.ravel(x) for x in jax.tree.leaves(grads)], dtype=float
        )

    (full, exact), (half, rounded) = evaluate("float32"), evaluate("bfloat16")
    return abs(half / full - 1), exact @ rounded / np.linalg.norm(exact) / np.linalg.norm(rounded)


if __name__ == "__main__":
    print_header("Workload", "Error of the loss", "Cosine of the gradients")
    sound = True
    for name in ("masking", "gpt2_classification", "cepc_grid"):
        workload = WORKLOADS[name]
        outline, stage, _ = prepare(workload.config("--large" in sys.argv), workload.stage)
        error, cosine = gaps(stage, with_random_weights(outline).frozen)
        print_row(name, f"{error:.1e}", f"{cosine:.4f}")
        sound &= error < MOST_LOSS_ERROR and cosine > LEAST_COSINE
    sys.exit(not sound)
