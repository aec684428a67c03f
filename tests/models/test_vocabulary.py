"""A large vocabulary's likelihood, in parts, against the whole softmax in PyTorch."""

import jax
import numpy as np
import pytest

from jaxuda.models.vocabulary import Readout
from tests.support.compare import relative_error

SEGMENTS = np.array([[1, 1, 2, 0], [3, 3, 3, 0]])


def loss(arrays, tokens):
    return Readout(*arrays).nll(tokens, SEGMENTS, 3) @ np.array([1.0, 2, 3])


@pytest.mark.parametrize(("vocabulary", "offset"), [(32_769, 0), (40_960, -100), (50_257, 100)])
def test_the_value_and_every_gradient(vocabulary, offset):
    import torch

    rng = np.random.default_rng(vocabulary)
    shapes = (2, 4, 6), (vocabulary, 6), (vocabulary,)
    readout = Readout(*(rng.normal(size=shape).astype(np.float32) for shape in shapes))
    readout.bias[:] += offset
    # The ends, and some that lie where the last part overlaps the one before.
    tokens = np.array([[0, vocabulary - 1, 26_300, 0], [26_623, 43_000 % vocabulary, 8192, 0]])
    value, grads = jax.jit(jax.value_and_grad(loss))(readout[:3], tokens)

    states, table, bias = (torch.tensor(x).double().requires_grad_() for x in readout[:3])
    each = -(states @ table.T + bias).log_softmax(-1).gather(2, torch.tensor(tokens)[..., None])
    expected = sum(n * each[torch.tensor(n == SEGMENTS)].mean() for n in (1, 2, 3))
    expected.backward()
    assert float(value) == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(grads, (states, table, bias), strict=True):
        assert relative_error(ours, theirs.grad.numpy()) < 1e-4


def test_the_memory_of_a_step_does_not_grow_with_the_vocabulary():
    def working(vocabulary):
        def nll(states, table):
            return Readout(states, table).nll(tokens, tokens, 1).sum()

        tokens = np.ones((4, 256), np.int32)
        shapes = [jax.ShapeDtypeStruct(x, "float32") for x in ((4, 256, 8), (vocabulary, 8))]
        return jax.jit(jax.grad(nll)).lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    assert working(152_064) < 1.1 * working(40_960) < 4 * 256 * 40_960 * 4
