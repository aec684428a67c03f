"""Runs a network's equal layers: one after the other in the program, or as a loop within it."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from jaxuda.models import peft
from jaxuda.models.layers import States

ROW_AXES = ("data", "fsdp")  # The mesh axes that split a batch's rows.


@dataclass(frozen=True)
class Repetition:
    """Each choice changes time and memory, and no result."""

    remat: bool = False  # Computes each layer again in the backward pass.
    scan: bool = False  # Compiles one layer in place of all.

    def __call__(
        self, parent: nn.Module, layer: nn.Module, indices: range, x: States, *shared: Any
    ) -> list[Any]:
        """The output of each of `parent`'s layers. `layer` is the pattern, and has no parent."""
        if parent.is_initializing():
            return [layer.clone(parent=parent, name=f"layer_{i}")(x, *shared) for i in indices]
        key = parent.make_rng("dropout") if parent.has_rng("dropout") else None

        def apply(x: States, own: tuple[dict[str, Any], Array]) -> tuple[Any, Any]:
            rngs = {} if key is None else {"dropout": jax.random.fold_in(key, own[1])}
            y = layer.apply(own[0], x, *shared, rngs=rngs)
            y = split_by_row(y) if isinstance(y, jax.Array) else y
            return y, y

        def variables(index: int) -> dict[str, Any]:
            kinds = "params", peft.COLLECTION
            return {kind: parent.get_variable(kind, f"layer_{index}", {}) for kind in kinds}

        x, layers = split_by_row(x), [(variables(i), jnp.uint32(i)) for i in indices]
        if self.scan and len(layers) > 1:
            stacked = jax.tree.map(lambda *each: jnp.stack(each), *layers)
            body = jax.checkpoint(apply, prevent_cse=False) if self.remat else apply
            return list(jax.lax.scan(body, x, stacked)[1])
        traced_once, outputs = jax.jit(jax.checkpoint(apply) if self.remat else apply), []
        for own in layers:
            x, _ = traced_once(x, own)
            outputs.append(x)
        return outputs


def split_by_row(x: Array) -> Array:
    """Beside sharded weights, the compiler might otherwise move the states and not the weights."""
    if jax.sharding.get_abstract_mesh().shape.get(ROW_AXES[-1], 1) == 1:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(ROW_AXES))
