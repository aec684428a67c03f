"""The product of every network, against NumPy in float64."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuda.models.layer_norm import LayerNorm
from jaxuda.models.products import product, rounded
from tests.support.compare import relative_error


def exactly(x):
    """What a product is given of it."""
    return np.asarray(x).astype(jnp.bfloat16).astype(np.float64)


def test_rounding_gives_the_bits_of_a_plain_conversion():
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    bits[:50_000] = bits[:50_000] & 0xFFFF0000 | 0x8000  # Halfway between two.
    edges = np.array([0x7F800000, 0xFF800000, 0x7F7FFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 1])
    x = np.append(bits, edges.astype(np.uint32)).view(np.float32)
    found = jax.jit(lambda x: rounded(x, "bfloat16"))(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.asarray(found, np.float64), exactly(x))


sizes = st.sampled_from([1, 2, 9, 40, 130])


# XLA picks its kernel by shape, and some of them would fail on bfloat16 only as they run.
@settings(max_examples=25)
@given(sizes, sizes, sizes, st.integers(1, 2), st.integers(1, 2), st.booleans(), st.booleans())
def test_the_value_and_both_gradients_of_any_shape(m, k, n, runs, rows, shared, transposed):
    rng = np.random.default_rng(0)
    shapes = (runs, rows, m, k), (runs, 1 if shared else rows, k, n), (runs, rows, m, n)
    left, right, gradient = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def both_ways(left, right, gradient):
        def multiply(left, right):
            right = right[0] if shared else right
            return product(left, right.mT if transposed else right, "bfloat16", None, transposed)

        value, backward = jax.vjp(multiply, left, right)
        return value, *backward(gradient)

    found = jax.jit(jax.vmap(both_ways))(left, right, gradient)
    x, y, g = map(exactly, (left, right, gradient))
    expected = x @ y, g @ y.mT, (x.mT @ g).sum(1, keepdims=True) if shared else x.mT @ g
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == np.float32
        assert relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize("transposed", [False, True])
def test_a_cpu_is_given_all_three_products_in_bfloat16(transposed):
    def loss(x, weight):
        return (product(x, weight, "bfloat16", transposed=transposed) ** 2).sum()

    given = np.ones((2, 128, 256), np.float32), np.ones((256, 256), np.float32)
    text = jax.jit(jax.grad(loss, (0, 1))).lower(*given).compile().as_text()
    dtypes = dict(re.findall(r"%(\S+) = (\w+)\[", text))
    operands = re.findall(r" dot\(%([^,]+), %([^)]+)\)", text)
    assert [(dtypes[a], dtypes[b]) for a, b in operands] == [("bf16", "bf16")] * 3


def test_a_gradient_can_be_differentiated_again():
    def penalty(weight, multiply):
        slope = jax.grad(lambda x: jnp.tanh(multiply(x, weight)).sum())(np.eye(3, dtype=np.float32))
        return (slope**2).sum()

    weight = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    ours = jax.grad(penalty)(weight, lambda x, y: product(x, y, "bfloat16"))
    assert relative_error(ours, jax.grad(penalty)(weight, jnp.matmul)) < 0.02


def test_layer_norm_and_its_gradients_are_pytorchs():
    import torch

    rng = np.random.default_rng(0)
    x, gradient = rng.normal(3, 2, (2, 2, 5, 8)).astype(np.float32)
    scale, bias = rng.normal(size=(2, 8)).astype(np.float32)

    def norm(x, scale, bias):
        return LayerNorm(1e-3).apply({"params": {"scale": scale, "bias": bias}}, x)

    value, backward = jax.vjp(norm, x, scale, bias)
    given = [torch.tensor(one).double().requires_grad_() for one in (x, scale, bias)]
    theirs = torch.nn.functional.layer_norm(given[0], [8], *given[1:], eps=1e-3)
    expected = theirs.detach(), *torch.autograd.grad(theirs, given, torch.tensor(gradient))
    for ours, one in zip((value, *backward(gradient)), expected, strict=True):
        assert relative_error(ours, one.numpy()) < 1e-5
