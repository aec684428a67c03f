"""The layers that networks are built from. Each gives states in the dtype of its input."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxuda.models import peft
from jaxuda.models.products import product

Tokens = Int[Array, "rows width"]
States = Float[Array, "rows width features"]

ROW_AXES = ("data", "fsdp")  # The mesh axes that split a batch's rows.


def _gelu(x: Array) -> Array:
    """As PyTorch writes it. JAX's takes erfc, which costs a CPU three times as much."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "gelu": _gelu,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}


class Linear(nn.Module):
    """A matrix product, tuned by whatever the `peft` collection holds for it."""

    features: int
    use_bias: bool = False
    dtype: DTypeLike = jnp.float32  # Of the product's operands.
    adds_bias: bool = True  # If not, its caller does, within work that the backward pass repeats.
    scales_output: bool = True  # If not, its caller applies IA3's vector where that costs less.

    @nn.compact
    def __call__(self, *inputs: Array, before: Callable[..., Array] | None = None) -> Array:
        """`before` is element-wise work that makes the product's input from `inputs`.

        The backward pass does it again, which costs less than saving each of its steps.
        """
        shape = inputs[0].shape[-1], self.features
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        scales = self._added(jnp.float32, peft.INPUT_SCALE)
        if before is None:
            x = scaled(inputs[0], scales)
        else:
            x = jax.checkpoint(lambda xs, scales: scaled(before(*xs), scales))(inputs, scales)
        multiply = functools.partial(product, operands=self.dtype)
        y = multiply(x, kernel)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, (self.features,))
            if self.adds_bias:
                y += bias.astype(x.dtype)
        if lora := self._added(x.dtype, peft.LORA_DOWN, peft.LORA_UP):
            y += multiply(multiply(x, lora[0]), lora[1])
        if adapter := self._added(x.dtype, *peft.ADAPTER):
            down, down_bias, up, up_bias = adapter
            y += multiply(jax.nn.relu(multiply(y, down) + down_bias), up) + up_bias
        return scaled(y, self._added(jnp.float32, peft.OUTPUT_SCALE)) if self.scales_output else y

    def _added(self, dtype: DTypeLike, *names: str) -> list[Array]:
        present = (name for name in names if self.has_variable(peft.COLLECTION, name))
        return [jnp.asarray(self.get_variable(peft.COLLECTION, name), dtype) for name in present]


def scaled(x: Array, scales: list[Array]) -> Array:
    for scale in scales:
        if unscaled := x.shape[-1] - len(scale):  # A fused projection's queries.
            scale = jnp.pad(scale, (unscaled, 0), constant_values=1)
        x = _scale(x, scale)
    return x


@jax.custom_vjp
def _scale(x: Array, scale: Float[Array, "features"]) -> Array:
    """In float32: bfloat16 would round a scale of 1.003 to 1."""
    return (x * scale).astype(x.dtype)


def _scale_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    x, scale = saved
    each = gradient * x
    if x.ndim == 3:  # To sum over tokens, a GPU's compiler would transpose the states around this.
        pinned = on_each_device(lambda each: with_layout_constraint(each, Layout((0, 1, 2))))
        each = jax.lax.platform_dependent(each, cuda=pinned, default=lambda each: each)
    return _scale(gradient, scale), each.sum(range(x.ndim - 1), jnp.float32)


_scale.defvjp(lambda *given: (_scale(*given), given), _scale_backward)


class Offsets(nn.Module):
    """A bias with no matrix of its own."""

    features: int

    @nn.compact
    def __call__(self) -> Float[Array, "features"]:
        return self.param("bias", nn.initializers.zeros, (self.features,))


def on_each_device(call: Callable[..., Array]) -> Callable[..., Array]:
    """For a call that the compiler cannot split: each device makes it on its own rows."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size == 1 or not set(ROW_AXES) <= set(mesh.axis_names):
        return call
    rows, axes = PartitionSpec(ROW_AXES), set(mesh.axis_names) - set(mesh.manual_axes)
    return jax.shard_map(call, in_specs=rows, out_specs=rows, axis_names=axes, check_vma=False)
