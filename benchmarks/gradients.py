"""How large each divergence's gradient is at a weight of 1, beside that of classification.

python -m benchmarks.gradients [--pooling NAME ...] [--steps N]

It trains the small encoder of cepc/incident_cpu on the Tuning tweets, with no divergence. A weight
can change training only if it makes up for the ratio of the two gradients.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import optax
import pandas as pd

from benchmarks.workloads import WORKLOADS, filled, prepare
from jaxuda.losses.kernels import DAN_SCALES
from jaxuda.methods.alignment import Alignment
from jaxuda.models.classifiers import Model
from jaxuda.models.peft import Params
from jaxuda.training.stacking import Stack
from jaxuda.training.stage import Batches, Forward, Scalar

_DIVERGENCES = {"CORAL": "coral", "CORAL, released": "quartic_coral", "DAN": "mmd"}
_BATCHES = 3


@functools.partial(jax.jit, static_argnums=0)
def sizes(model: Model, frozen: Params, params: Params, batches: Batches) -> dict[str, Scalar]:
    def terms(params: Params) -> tuple[dict[str, Scalar], Scalar]:
        forward = Forward(model, frozen, params, jax.random.key(0), None)
        source, target = forward(batches["source"]), forward(batches["target"])
        found = {
            title: Alignment(name, scales=DAN_SCALES).penalty(source, target, jnp.float32(0))[0]
            for title, name in _DIVERGENCES.items()
        }
        return {"classification": source.nll.mean()} | found, source.features.var(axis=0).mean()

    gradients, variance = jax.jacrev(terms, has_aux=True)(params)
    norms = {title: optax.tree.norm(gradient) for title, gradient in gradients.items()}
    return norms | {"variance of a feature": variance}


def measure(pooling: str, steps: int) -> dict[str, pd.Series]:
    keys = {"method": "coral", "alignment.weight": 0.0, "model.pooling": pooling}
    keys |= {"data.benchmark": "tuning", "data.target": "stroke"}
    abstract, stage, *_ = prepare(WORKLOADS["cepc_grid"].config(False, keys), "coral")
    frozen = jax.device_put(filled(abstract, random=False)[0].frozen)
    stack = Stack([stage], jax.local_devices()[:1], given_steps_per_call=1)
    state, feed, found = stack.first_state(frozen), stack.feed(), {}
    for step in range(steps + 1):
        if step in (0, steps):
            given = [(state.params, feed.load(step + i).batches) for i in range(_BATCHES)]
            each = [sizes(stage.model, frozen, *x) for x in jax.tree.map(lambda x: x[0], given)]
            found[f"{pooling}, step {step}"] = pd.DataFrame(each, dtype=float).mean()
        state, _ = stack.step_function()(state, frozen, feed.load(step).batches, stack.keys())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pooling", nargs="+", default=["auto", "pooler"])
    parser.add_argument("--steps", type=int, default=40)
    flags = parser.parse_args()
    found = {k: v for pooling in flags.pooling for k, v in measure(pooling, flags.steps).items()}
    print(pd.DataFrame(found).to_string(float_format="{:.2g}".format))


if __name__ == "__main__":
    main()
