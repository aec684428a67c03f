"""Small dense networks, for heads and critics."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Array, Float

from jaxuda.models.peft import Params


def init_perceptron(sizes: Sequence[int], rng: np.random.Generator) -> Params:
    """PyTorch's default, which the papers' code uses: uniform within 1/√inputs."""
    return {
        f"layer_{index}": {
            name: rng.uniform(-(inputs**-0.5), inputs**-0.5, shape).astype(np.float32)
            for name, shape in (("kernel", (inputs, outputs)), ("bias", (outputs,)))
        }
        for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes))
    }


def perceptron(
    params: Params, x: Float[Array, "... inputs"], activation: Callable[[Array], Array]
) -> Float[Array, "... outputs"]:
    for index in range(len(params)):
        layer = params[f"layer_{index}"]
        x = (activation(x) if index else x) @ layer["kernel"] + layer["bias"]
    return x
