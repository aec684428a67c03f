"""The functions of two batches of vectors."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import NamedSharding, PartitionSpec
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import LogisticRegression

from jaxuda import losses
from jaxuda.training.sharding import make_mesh
from tests.support import naive
from tests.support.compare import relative_error
from tests.support.processes import python


def joint(source, target, *masks):
    outputs = (jax.nn.softmax(x[:, :3].astype(jnp.float32)) for x in (source, target))
    return losses.joint_mmd(source, target, *outputs, *masks)


def naive_joint(source, target):
    return naive.joint_mmd(
        source, target, *(scipy.special.softmax(x[:, :3], 1) for x in (source, target))
    )


def scikit_learn_ratio(source, target):
    is_target = np.repeat([0, 1], [len(source), len(target)])
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    p = fitted.fit(np.vstack([source, target]), is_target).predict_log_proba(target)
    return np.log(len(target) / len(source)) + p[:, 0] - p[:, 1]


def both(name, **options):
    return tuple(functools.partial(getattr(home, name), **options) for home in (losses, naive))


CASES = {
    "mmd": both("mmd"),
    "mmd, other scales": both("mmd", scales=(0.5, 1.0, 2.0)),
    "joint mmd": (joint, naive_joint),
    "coral": both("coral"),
    "quartic coral": both("coral", quartic=True),
    "sinkhorn": both("sinkhorn_divergence"),
    "moments": both("moment_distance"),
    "cost": both("transformation_cost"),
    "quartic cost": both("transformation_cost", quartic=True),
    "density ratio": (losses.log_density_ratio, scikit_learn_ratio),
}
DIFFERENTIABLE = [name for name in CASES if name != "density ratio"]


def draw(seed, rows=(20, 64), width=5):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 1, (rows[0], width)), rng.normal(0.7, 1.5, (rows[1], width))


def padded(batches, fill=np.nan, rows=(24, 72)):
    masks = [np.arange(total) < len(x) for x, total in zip(batches, rows, strict=True)]
    whole = [
        np.full((len(m), x.shape[1]), fill, np.float32) for x, m in zip(batches, masks, strict=True)
    ]
    for x, mask, out in zip(batches, masks, whole, strict=True):
        out[mask] = x
    return *whole, *masks


def by_row(devices):
    return NamedSharding(make_mesh(jax.devices()[:devices]), PartitionSpec("data"))


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=10)
@given(seed=st.integers(0, 999), rows=st.tuples(st.integers(2, 24), st.integers(2, 30)))
def test_a_padded_batch_gives_the_naive_value_of_its_real_rows(name, seed, rows):
    ours, reference = CASES[name]
    batches = draw(seed, rows)
    found, expected = np.asarray(ours(*padded(batches))), reference(*batches)
    if found.ndim:
        assert not found[rows[1] :].any()
        found = found[: rows[1]]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_eight_devices_give_the_value_and_gradient_of_one(name):
    def total(*arguments):
        value = CASES[name][0](*arguments)
        return value.sum(), value

    function = jax.jit(jax.grad(total, argnums=(0, 1), has_aux=True))
    arguments = padded(draw(0), fill=9.0)
    (grads, value), (one_grads, one_value) = (
        function(*jax.device_put(arguments, by_row(devices))) for devices in (8, 1)
    )
    assert relative_error(value, one_value) < 1e-5
    assert not np.asarray(grads[0])[20:].any()
    if name in DIFFERENTIABLE:
        assert relative_error(grads, one_grads) < 1e-5


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_identical_features_give_a_finite_value_and_gradient(name):
    same = jnp.ones((6, 4))
    value, grads = jax.jit(jax.value_and_grad(lambda x: CASES[name][0](x, same).sum()))(same)
    assert abs(value) < 1e-5
    assert np.isfinite(grads).all()


@pytest.mark.parametrize("name", CASES)
def test_bfloat16_features_have_float32_statistics(name):
    rounded = [jnp.asarray(x, jnp.bfloat16) for x in draw(0)]
    found = CASES[name][0](*rounded)
    assert found.dtype == jnp.float32
    assert relative_error(found, CASES[name][1](*(np.asarray(x, float) for x in rounded))) < 1e-4


def test_the_covariance_is_over_rows_whatever_their_order():
    source, target = draw(0, (5, 5), width=3)
    assert losses.coral(source[::-1], target) == pytest.approx(naive.coral(source, target), 1e-5)


def test_mmd_keeps_its_digits_far_from_the_origin():
    source, target = draw(0)
    assert losses.mmd(source + 300, target + 300) == pytest.approx(naive.mmd(source, target), 1e-4)


def test_the_bandwidth_has_no_gradient():
    source, target = draw(0)
    # Were it differentiated, scaling both batches would change nothing.
    assert abs(jax.grad(lambda scale: losses.mmd(scale * source, scale * target))(1.0)) > 0.01


@pytest.mark.parametrize("name", ["mmd", "joint mmd", "coral", "cost"])
def test_a_batch_of_one_is_refused(name):
    with pytest.raises(ValueError, match="batch size of 2"):
        CASES[name][0](*draw(0, (1, 9)))


def test_the_density_ratio_matches_scikit_learn_on_domains_that_lie_apart():
    source, target = (np.tanh(x) for x in draw(0, (900, 1100), width=96))
    assert (
        relative_error(losses.log_density_ratio(source, target), scikit_learn_ratio(source, target))
        < 1e-4
    )


@pytest.mark.parametrize(
    ("function", "rows"), [(losses.mmd, 2048), (losses.transformation_cost, 2**15)]
)
def test_each_devices_memory_falls_as_devices_are_added(function, rows):
    def memory(devices):
        shape = jax.ShapeDtypeStruct((rows, 32), jnp.float32, sharding=by_row(devices))
        return function.lower(shape, shape).compile().memory_analysis().temp_size_in_bytes

    one, two, eight = map(memory, (1, 2, 8))
    assert two < 0.7 * one
    assert eight < 0.25 * one


def test_the_losses_import_nothing_else_of_the_library():
    loaded = python("-c", "import sys, jaxuda.losses; print(*sys.modules)").stdout.split()
    assert "jaxuda.losses" in loaded
    others = [m for m in loaded if m.startswith(("flax", "jaxuda.")) and ".losses" not in m]
    assert others == ["jaxuda.version"]  # One constant, which the package itself imports.


def test_with_little_entropy_the_sinkhorn_divergence_is_the_cost_of_the_best_matching():
    source, target = draw(0, (8, 8))
    cost = cdist(source, target, "sqeuclidean") / pdist([*source, *target], "sqeuclidean").mean()
    exact = cost[linear_sum_assignment(cost)].mean()
    assert losses.sinkhorn_divergence(source, target, epsilon=0.01) == pytest.approx(exact, 0.02)
    assert losses.sinkhorn_divergence(source, source[::-1]) == pytest.approx(0, abs=1e-6)


def test_the_sinkhorn_gradient_matches_finite_differences():
    (source, target), (direction, _) = draw(0, (8, 6)), draw(1, (8, 6))
    ahead, behind = (
        naive.sinkhorn_divergence(source + h * direction, target) for h in (1e-4, -1e-4)
    )
    gradient = jax.grad(losses.sinkhorn_divergence)(source, target)
    assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-4, 1e-3)
