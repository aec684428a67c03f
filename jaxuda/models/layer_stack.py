"""How a network computes, as against what it is: its dtype, its attention and its layer loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import PartitionSpec
from jaxtyping import Array

from jaxuda.models import peft
from jaxuda.models.attention import Kernel, Mask, PreparedMask, prepare_mask
from jaxuda.models.dropout import Places, token_places
from jaxuda.models.layers import ROW_AXES, Linear, States, Tokens
from jaxuda.models.peft import Params
from jaxuda.models.positions import positions_in_segment

STACKED = "layers"  # In place of `layer_0`, `layer_1` and so on: their weights along a new axis.


class ByLayer(NamedTuple):
    """An argument that differs between kinds of layer, such as those with a window."""

    values: Sequence[Any]  # For each kind.
    kinds: Sequence[int]  # Of each layer.


@dataclass(frozen=True)
class LayerLoop:
    """Each choice changes time and memory, and no result."""

    remat: bool = False  # Computes each layer again in the backward pass.
    scan: bool = False  # Compiles one layer of each kind in place of all.

    def __call__(
        self, parent: nn.Module, layer: nn.Module, indices: range, x: States, *shared: Any
    ) -> list[Any]:
        """The output of each of `parent`'s layers. `layer` is the pattern, and has no parent.

        One of the `shared` arguments may be a `ByLayer`.
        """
        varied = [one.kinds for one in shared if isinstance(one, ByLayer)]
        kinds = [varied[0][index] if varied else 0 for index in indices]

        def given(kind: int) -> list[Any]:
            return [one.values[kind] if isinstance(one, ByLayer) else one for one in shared]

        if parent.is_initializing():
            return [layer.clone(parent=parent, name=f"layer_{i}")(x, *given(0)) for i in indices]
        key = parent.make_rng("dropout") if parent.has_rng("dropout") else None

        def apply(kind: int, x: States, own: tuple[dict[str, Any], Array]) -> tuple[Any, Any]:
            rngs = {} if key is None else {"dropout": jax.random.fold_in(key, own[1])}
            y = layer.apply(own[0], x, *given(kind), rngs=rngs)
            y = split_by_row(y) if isinstance(y, jax.Array) else y
            return y, y

        def variables(index: int) -> dict[str, Any]:
            names = "params", peft.COLLECTION
            return {name: parent.get_variable(name, f"layer_{index}", {}) for name in names}

        x, layers = split_by_row(x), [(variables(i), jnp.uint32(i)) for i in indices]
        bodies: dict[int, Callable[..., Any]] = {kind: partial(apply, kind) for kind in kinds}
        frozen: Params = parent.get_variable("params", STACKED, {}) if len(layers) > 1 else {}
        if frozen or (self.scan and len(layers) > 1):
            own, numbers = jax.tree.map(lambda *each: jnp.stack(each), *layers)
            own["params"] = unflatten_dict(flatten_dict(frozen) | flatten_dict(own["params"]))

            def step(x: States, turn: tuple[Any, Array]) -> tuple[Any, Any]:
                return jax.lax.switch(turn[1], [*bodies.values()], x, turn[0])

            body: Callable[..., Any] = step
            if self.remat or len(bodies) > 1:
                # Left to itself, a switch would save a copy of its weights for the backward pass.
                kept = None if self.remat else jax.checkpoint_policies.dots_saveable
                body = jax.checkpoint(step, prevent_cse=False, policy=kept)
            branches = jnp.array([[*bodies].index(kind) for kind in kinds])
            return list(jax.lax.scan(body, x, ((own, numbers), branches))[1])
        traced_once = {
            kind: jax.jit(jax.checkpoint(body) if self.remat else body)
            for kind, body in bodies.items()
        }
        outputs = []
        for kind, own in zip(kinds, layers, strict=True):
            x, _ = traced_once[kind](x, own)
            outputs.append(x)
        return outputs


def stack_layers(weights: Params, stack: Callable[..., Any], looped: slice) -> Params:
    """Stacks each tower's `looped` layers once, or a scanned step would copy them every time."""
    count = sum(name.startswith("layer_") for name in weights)
    names = [f"layer_{index}" for index in range(count)[looped]]
    if len(names) > 1:
        rest = {name: tree for name, tree in weights.items() if name not in names}
        return rest | {STACKED: jax.tree.map(stack, *(weights[name] for name in names))}
    return {
        name: stack_layers(tree, stack, looped) if isinstance(tree, dict) else tree
        for name, tree in weights.items()
    }


def unstack_layers(weights: Params) -> Params:
    """For the first values of tuning, which needs a layer's matrices only for their shapes."""

    def part(index: int, x: Array) -> Any:
        return x[index] if x.ndim == 2 else jax.ShapeDtypeStruct(x.shape[1:], x.dtype)

    found: Params = {}
    for name, tree in weights.items():
        if name == STACKED:
            first = int("layer_0" in weights)  # If it runs outside the loop.
            for index in range(len(jax.tree.leaves(tree)[0])):
                found[f"layer_{first + index}"] = jax.tree.map(partial(part, index), tree)
        else:
            found[name] = unstack_layers(tree) if isinstance(tree, dict) else tree
    return found


def split_by_row(x: Array) -> Array:
    """Beside sharded weights, the compiler might otherwise move the states and not the weights."""
    if jax.sharding.get_abstract_mesh().shape.get(ROW_AXES[-1], 1) == 1:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(ROW_AXES))


@dataclass(frozen=True)
class Execution:
    dtype: str = "float32"  # Of the operands of its matrix products.
    states: str = "float32"  # The dtype of all that lies between them.
    repeat: LayerLoop = LayerLoop()
    attention: Kernel = "plain"
    shared_dropout: bool = True  # Whether all queries share attention's dropout mask.

    def linear(self, features: int, use_bias: bool = False, **options: Any) -> Linear:
        return Linear(features, use_bias, self.dtype, **options)

    def affine(self, features: int, name: str) -> Linear:
        return self.linear(features, use_bias=True, name=name)

    def prepare_mask(self, mask: Mask, heads: int) -> PreparedMask:
        prepared = prepare_mask(self.attention, mask, heads, self.dtype)
        if self.shared_dropout:
            return prepared
        return prepared._replace(query_places=self.places(mask.queries))

    def places(self, segments: Tokens, positions: Array | None = None) -> Places:
        """For `Dropout`."""
        positions = positions_in_segment(segments) if positions is None else positions
        return token_places(segments, positions)
