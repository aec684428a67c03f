"""Times CEPC's transformation cost in closed form beside forming a matrix for each document.

python -m benchmarks.transformation_cost [--documents 100000] [--width 768] [--sample 2000]

Both sides are jitted, and take turns. The direct one is timed on a sample and scaled up, since its
time is the same for every document. It is timed without the source's covariance, in its favour.
"""

import argparse
import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxuda.cli.allocator import keep_freed_memory
from jaxuda.losses import transformation_cost


@functools.partial(jax.jit, static_argnames="quartic")
def direct(covariance: jax.Array, centred: jax.Array, count: int, quartic: bool) -> jax.Array:
    def cost(u: jax.Array) -> jax.Array:
        difference = jnp.outer(u, u) / (count - 1) - covariance
        return jnp.sqrt((difference**4).sum()) if quartic else (difference**2).sum()

    return jax.lax.map(cost, centred)


def seconds(function: Callable[[], jax.Array]) -> float:
    started = time.perf_counter()
    function().block_until_ready()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--sample", type=int, default=2_000)
    flags = parser.parse_args()
    keep_freed_memory()
    source, target = (
        jnp.tanh(jax.random.normal(jax.random.key(rows), (rows, flags.width)))
        for rows in (6_000, flags.documents)
    )
    covariance, sample = jnp.cov(source.T), (target - target.mean(axis=0))[: flags.sample]

    print("| Cost | Working memory, MB | Closed form, s | Direct, s | Speed-up |")
    print("| --- | --- | --- | --- | --- |")
    for name, quartic in (("paper", False), ("released", True)):
        compiled = transformation_cost.lower(source, target, quartic=quartic).compile()
        ours = functools.partial(compiled, source, target)
        theirs = functools.partial(direct, covariance, sample, flags.documents, quartic)
        np.testing.assert_allclose(ours()[: flags.sample], theirs(), rtol=1e-4)
        fast, slow = np.median([(seconds(ours), seconds(theirs)) for _ in range(3)], axis=0)
        slow *= flags.documents / len(sample)
        memory = compiled.memory_analysis().temp_size_in_bytes / 1e6
        print(f"| `{name}` | {memory:.0f} | {fast:.2f} | {slow:.0f} | {slow / fast:.0f} |")


if __name__ == "__main__":
    main()
