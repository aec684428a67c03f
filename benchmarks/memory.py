"""Compiles a train step from shapes alone, and prints the memory that it needs on one device.

python -m benchmarks.memory [--model google/t5-v1_1-xl] [--batch_size 8] [--microbatches 1]
                            [--remat] [--peft ia3] [--dtype bfloat16] [--topology v6e:2x2]

The step is FEUDA's masking step at its worst: every text has the full 256 tokens, and the longest
answer. No weights are loaded, and nothing runs. The figures are the compiler's, for the device at
hand or, with `pip install libtpu` and no TPU, for one chip of a topology.
"""

import argparse
import functools
import os

import jax
import jax.numpy as jnp
from jax.experimental import topologies

from jaxuda.data.packing import Packed
from jaxuda.methods.source_only import supervised_loss
from jaxuda.models.networks import weight_shapes
from jaxuda.models.prompt_model import PromptModel
from jaxuda.models.t5_config import PRESETS
from jaxuda.training.stage import Schedule
from jaxuda.training.step import init_state, train_step

_INPUT, _ANSWER = 256, 104
# Without these, libtpu looks for a cloud's metadata server.
_NO_TPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-16",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


def step_memory(
    model: PromptModel, batch_size: int, microbatches: int, device: jax.Device
) -> dict[str, int]:
    """The bytes of the step's arguments, which hold the weights, and of its working memory."""
    frozen = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, model.dtype), weight_shapes(model.config)
    )
    schedule = Schedule(100, 3e-3, 6, 1.0, microbatches=microbatches)
    state = jax.eval_shape(lambda frozen: init_state(model.init(frozen, 0), schedule), frozen)
    rows = (batch_size,) if microbatches == 1 else (microbatches, batch_size // microbatches)
    widths = _INPUT, _INPUT, _ANSWER, _ANSWER, 1
    batch = Packed(*(jax.ShapeDtypeStruct((*rows, w), jnp.int32) for w in widths), {})
    placed = {"in_shardings": jax.sharding.SingleDeviceSharding(device), "donate_argnums": 0}
    step = jax.jit(functools.partial(train_step, model, supervised_loss), **placed)
    key = jax.eval_shape(jax.random.key, 0)
    needs = step.lower(state, frozen, {"examples": batch}, key).compile()
    analysis = needs.memory_analysis()
    return {"arguments": analysis.argument_size_in_bytes, "working": analysis.temp_size_in_bytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=PRESETS, default="google/t5-v1_1-xl")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--microbatches", type=int, default=1)
    parser.add_argument("--remat", action="store_true")
    parser.add_argument("--peft", default="ia3")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--topology")
    flags = parser.parse_args()
    if flags.topology:
        os.environ.update(_NO_TPU)
        jax.config.update("jax_platforms", "cpu")
        device = topologies.get_topology_desc(flags.topology, "tpu").devices[0]
    else:
        device = jax.devices()[0]
    model = PromptModel(PRESETS[flags.model], flags.dtype, flags.peft, remat=flags.remat)
    needs = step_memory(model, flags.batch_size, flags.microbatches, device)
    parts = " + ".join(f"{size / 1e9:.1f} {name}" for name, size in needs.items())
    print(f"{device.device_kind}: {sum(needs.values()) / 1e9:.1f} GB = {parts}")


if __name__ == "__main__":
    main()
