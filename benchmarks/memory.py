"""Compiles a train step from shapes alone, and prints the memory that it needs on one device.

python -m benchmarks.memory [--model google/t5-v1_1-xl] [--batch_size 8] [--microbatches 1]
                            [--remat] [--peft ia3] [--dtype bfloat16]

The step is FEUDA's masking step at its worst: every text has the full 256 tokens, and the longest
answer. No weights are loaded, and nothing runs. The figures are the compiler's, for the device at
hand.
"""

import argparse
import functools

import jax
import jax.numpy as jnp

from jaxuda.data.batches.packing import Packed
from jaxuda.models.backbone import PRESETS
from jaxuda.models.classifiers import PromptModel, weight_shapes
from jaxuda.training.stage import Schedule, supervised_loss
from jaxuda.training.step import init_state, train_step

_INPUT, _ANSWER = 256, 104


def step_memory(model: PromptModel, batch_size: int, microbatches: int) -> dict[str, int]:
    """The bytes of the step's arguments, which hold the weights, and of its working memory."""
    frozen = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, model.dtype), weight_shapes(model.config)
    )
    schedule = Schedule(100, 3e-3, 6, 1.0, microbatches=microbatches)
    state = jax.eval_shape(lambda frozen: init_state(model.init(frozen, 0), schedule), frozen)
    rows = (batch_size,) if microbatches == 1 else (microbatches, batch_size // microbatches)
    widths = _INPUT, _INPUT, _ANSWER, _ANSWER, 1
    batch = Packed(*(jax.ShapeDtypeStruct((*rows, w), jnp.int32) for w in widths), {})
    step = jax.jit(functools.partial(train_step, model, supervised_loss), donate_argnums=0)
    needs = step.lower(state, frozen, {"examples": batch}, jax.random.key(0)).compile()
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
    flags = parser.parse_args()
    model = PromptModel(PRESETS[flags.model], flags.dtype, flags.peft, remat=flags.remat)
    needs = step_memory(model, flags.batch_size, flags.microbatches)
    parts = " + ".join(f"{size / 1e9:.1f} {name}" for name, size in needs.items())
    print(f"{jax.devices()[0].device_kind}: {sum(needs.values()) / 1e9:.1f} GB = {parts}")


if __name__ == "__main__":
    main()
