import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from jaxuda.losses.sequence import sequence_nll


@given(st.integers(0, 999), st.sampled_from([1.0, 300.0]))
def test_it_is_equation_1_in_float64(seed, scale):
    rng = np.random.default_rng(seed)
    logits = (scale * rng.normal(size=(3, 7, 11))).astype(np.float32)
    tokens, segments = rng.integers(0, 11, (3, 7)), rng.integers(0, 6, (3, 7))
    log_probs = scipy.special.log_softmax(logits.astype(np.float64), axis=-1)
    expected = []
    for segment in range(1, 7):  # The last is always empty.
        own = [log_probs[r, c, tokens[r, c]] for r, c in np.argwhere(segments == segment)]
        expected.append(-sum(own) / len(own) if own else 0)
    ours = jax.jit(sequence_nll, static_argnums=3)(logits, tokens, segments, 6)
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(AssertionError, match="shape"):
        sequence_nll(np.zeros((2, 3, 5)), np.zeros((2, 3), int), np.zeros((1, 3), int), 1)
