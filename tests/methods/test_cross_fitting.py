from collections import Counter

import numpy as np
import pytest

from jaxuda.methods.target_labels.cross_fitting import Answers, Evidence
from tests.methods.test_class_mix import simulate


def evidence(mix, bias=0.0, random=100):
    scores, truth = simulate(mix, gap=1.5, rows=1100)
    before = Answers(scores[:100] + bias, scores[100:] + bias)
    texts = [f"text {row % 80}" for row in range(100)]
    return Evidence(texts, truth[:100], np.arange(100) < random, before, 0, Counter(texts))


def test_folds_part_the_random_rows_and_keep_copies_together():
    folds = np.array(evidence([0.5, 0.5], random=50).folds(5))
    assert folds[:, :50].sum(axis=1).tolist() == [10] * 5
    assert (folds[:, :20] == folds[:, 80:]).all()
    assert not folds[:, 50:80].any()
    assert evidence([0.5, 0.5], random=19).folds(5) == []


def test_the_labels_correct_a_mix_and_keep_a_class_that_they_lack():
    found = evidence([0.9, 0.1, 0], bias=np.array([0, 3, 0]))
    offsets = found.offsets(np.ones(100, bool), found.before)
    before, after = (np.bincount((found.before.others + x).argmax(1)) for x in (0, offsets))
    assert abs(after[1] - 100) < 0.7 * abs(before[1] - 100)
    assert after[2] > 0


def test_a_rows_own_label_never_reaches_its_out_of_fold_score():
    found = evidence([0.7, 0.3])
    folds = found.folds(4)
    first = found.out_of_fold(folds, [found.before] * 4)
    found.truth[folds[0]] = 1
    second = found.out_of_fold(folds, [found.before] * 4)
    np.testing.assert_array_equal(first[folds[0]], second[folds[0]])
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("picked", [0, 100])
def test_shares_hold_with_a_text_that_fills_the_target_and_with_picked_rows(picked):
    scores, truth = simulate([0.7, 0.3], gap=1.5, rows=1500)
    text_of = np.r_[np.arange(1500), np.full(400, np.flatnonzero(truth == 1)[0])]
    chosen = np.flatnonzero(truth == 1)[1:][:picked]
    hits, real = [], truth[text_of].mean()
    for seed in range(60):
        order = np.random.default_rng(seed).permutation(text_of[~np.isin(text_of, chosen)])
        labelled = np.r_[order[:100], chosen]
        before = Answers(scores[labelled], scores[text_of[~np.isin(text_of, labelled)]])
        is_random, counts = np.arange(len(labelled)) < 100, Counter(text_of)
        found = Evidence([*labelled], truth[labelled], is_random, before, 0, counts)
        about = found.estimate(before.labelled[:100], before, 1.0, "ab", 1)["labels"]["b"]
        hits.append(about["share"]["low"] < real < about["share"]["high"])
        assert about["predicted_share"] == pytest.approx(scores[text_of].argmax(axis=1).mean())
    assert np.mean(hits) >= 0.9


def test_a_text_that_was_drawn_several_times_counts_in_no_score():
    found = evidence([0.5, 0.5])
    once = (np.arange(100) >= 20) & (np.arange(100) < 80)
    scores = np.eye(2)[np.where(once, found.truth, 1 - found.truth)]
    estimate = found.estimate(scores, found.before, 1.0, ["no", "yes"], 1)
    assert (estimate["rows"], estimate["accuracy"]["value"], estimate["f1"]["value"]) == (60, 1, 1)
