"""Times the three kernels beside PyTorch, at the usual number of rows and at ten times it.

python -m benchmarks.speed.kernels
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.speed.peer import losses as peer_losses
from benchmarks.speed.racing import print_header, print_row, race, speed_up
from jaxuda import losses
from jaxuda.losses.kernels import DAN_SCALES
from jaxuda.system.allocator import keep_freed_memory

_WIDTH = 768
_RNG = np.random.default_rng(0)


def _vectors(rows: int) -> list[np.ndarray]:
    return [_RNG.normal(shift, 1, (rows, _WIDTH)).astype(np.float32) for shift in (0, 0.3)]


def _logits(rows: int) -> list[np.ndarray]:
    return [_RNG.normal(size=(3, rows, 2)).astype(np.float32), _RNG.integers(3, size=rows)]


# Ours, the peer's, the inputs, the usual rows, and the arguments that need a gradient.
KERNELS: dict[str, tuple[Any, Any, Callable[[int], list[np.ndarray]], int, tuple[int, ...]]] = {
    "MMD": (
        losses.mmd,
        functools.partial(peer_losses.mmd, scales=DAN_SCALES),
        _vectors,
        50,
        (0, 1),
    ),
    "Pairwise KL": (losses.pairwise_kl, peer_losses.pairwise_kl, _logits, 50, (0,)),
    "Transformation cost": (
        losses.transformation_cost,
        peer_losses.transformation_cost,
        _vectors,
        5000,
        (),
    ),
}


def compare_kernel(name: str, rows: int, device: str, turns: int) -> dict[str, np.ndarray]:
    """Calls a second."""
    ours, theirs, inputs, _, graded = KERNELS[name]
    arrays = inputs(rows)
    placed = jax.device_put(arrays)
    tensors = [
        torch.tensor(x, device=device, requires_grad=i in graded) for i, x in enumerate(arrays)
    ]
    np.testing.assert_allclose(ours(*placed), theirs(*tensors).detach().cpu(), rtol=2e-3)
    jitted, calls = (jax.jit(jax.value_and_grad(ours, graded)), 20) if graded else (ours, 1)

    def our_side(_: int) -> int:
        for _ in range(calls):
            jax.block_until_ready(jitted(*placed))
        return calls

    def their_side(_: int) -> int:
        for _ in range(calls):
            value = theirs(*tensors)
            if graded:
                torch.autograd.grad(value, [tensors[i] for i in graded])
            value.sum().item()
        return calls

    return race({"ours": our_side, "eager": their_side}, turns)


def compare_kernels(device: str, turns: int) -> None:
    print_header("Kernel", "Rows", "jaxuda, ms", "Speed-up over PyTorch")
    for name, (*_, usual, _) in KERNELS.items():
        for rows in (usual, 10 * usual):
            rates = compare_kernel(name, rows, device, turns)
            print_row(
                name, rows, f"{1000 / np.median(rates['ours']):.3g}", speed_up(rates, "eager")
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    turns = parser.parse_args().turns
    keep_freed_memory()
    compare_kernels("cuda" if jax.default_backend() == "gpu" else "cpu", turns)


if __name__ == "__main__":
    main()
