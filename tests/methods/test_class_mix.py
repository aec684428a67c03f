"""The class mix of a target, on scores whose true distribution is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from jaxuda.evaluation.calibration import fit_calibration
from jaxuda.methods.self_training import class_mix
from jaxuda.methods.self_training.plan import pseudo_labels


def simulate(mix, gap=2.0, rows=4000, seed=0):
    """Scores that are exact log-likelihoods, and the true classes."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(len(mix), rows, p=mix)
    return gap * (gap * np.eye(len(mix))[truth] + rng.normal(size=(rows, len(mix)))), truth


@given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 200))
def test_offsets_give_the_mix(seed, classes, rows):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(rows, classes)) + rng.normal(0, 3, classes)
    mix = rng.dirichlet(np.ones(classes))
    counts = np.bincount((scores + class_mix.offsets_for(scores, mix)).argmax(1), minlength=classes)
    assert np.abs(counts - rows * mix).max() < (1 if classes == 2 else 2 + rows / 50)


def test_offsets_leave_alone_a_model_that_has_the_mix_and_can_empty_a_class():
    scores = np.array([[4.0, 0], [0, 9], [2, 0], [3, 0]])
    assert class_mix.offsets_for(scores, np.array([0.75, 0.25])).tolist() == [0, 0]
    assert not (scores + class_mix.offsets_for(scores, np.array([1.0, 0]))).argmax(1).any()


def test_calibration_is_logistic_regression_less_the_prior():
    scores, truth = simulate([0.8, 0.2], gap=1)
    warped = 3 * scores + [0, 2]
    gaps = np.diff(warped)
    wide = 1e5 * gaps  # So that the default penalty vanishes.
    theirs = LogisticRegression(solver="newton-cholesky").fit(wide, truth).decision_function(wide)
    ours = np.diff(fit_calibration(warped, truth).log_likelihoods(warped))[:, 0]
    np.testing.assert_allclose(ours, theirs - special.logit(truth.mean()), atol=0.05)


def test_copies_of_a_text_are_never_left_on_the_threshold():
    scores = simulate([0.5, 0.5], rows=1000)[0]
    scores[:200] = [0, 0.4]
    adjusted = scores + class_mix.offsets_for(scores, np.array([0.5, 0.5]))
    assert np.abs(np.diff(adjusted)).min() > 1e-5


def test_labels_that_the_given_mix_omits_keep_their_proportions():
    found = class_mix.anchor_mix(np.array([0.6, 0.2, 0.2]), "abc", {"c": 0.6})
    np.testing.assert_allclose(found, [0.3, 0.1, 0.6])


def test_pseudo_labels_are_the_surest_of_each_class():
    scores = np.stack([np.zeros(10), np.arange(10.0) + 5], axis=1)  # It calls every row class 1.
    labels = pseudo_labels(scores + class_mix.offsets_for(scores, np.array([0.8, 0.2])), 0.5)
    assert labels.tolist() == [0, 0, 0, 0, -1, -1, -1, -1, -1, 1]


@pytest.mark.parametrize("mix", [[0.95, 0.05], [0.3, 0.7], [0.1, 0.6, 0.3]])
def test_leaning_to_the_estimated_mix_does_no_harm_where_it_has_moved(mix):
    even = np.full(len(mix), 1 / len(mix))
    calibration = fit_calibration(*simulate(even, gap=1.5, seed=1))
    scores, truth = simulate(mix, gap=1.5)
    found = class_mix.estimated(scores, calibration, even)
    assert np.abs(found - mix).max() < np.abs(even - mix).max() / 3
    plain, leant = (
        f1_score(truth, (scores + x).argmax(1), average="macro")
        for x in (0, class_mix.leaning(found, 0.5))
    )
    assert leant >= plain


def test_em_finds_the_most_likely_share():
    scores, _ = simulate([0.9, 0.1], gap=2)
    calibration = fit_calibration(*simulate([0.5, 0.5], gap=2, seed=1))
    likelihoods = special.softmax(calibration.log_likelihoods(scores), axis=1)
    best = optimize.minimize_scalar(
        lambda share: -np.log(likelihoods @ [1 - share, share]).sum(), bounds=(0, 1)
    )
    likeliest = np.array([1 - best.x, best.x])  # As its own anchor, it is EM's fixed point.
    found = class_mix.estimated(scores, calibration, likeliest)
    np.testing.assert_allclose(found, likeliest, atol=1e-4)
