import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from jaxuda.evaluation.metrics import classification_scores, is_near_chance, ranking_scores


def test_scores_on_a_worked_case_skip_unlabelled_rows():
    scores = classification_scores(["a", "a", "b", "b", ""], ["a", "b", "b", "b", "a"], ["b", "a"])
    assert (scores["rows"], scores["accuracy"]) == (4, 0.75)
    assert scores["labels"]["b"] == {"precision": 2 / 3, "recall": 1.0, "f1": 0.8, "rows": 2}
    assert scores["confusion"] == [[2, 0], [1, 1]]


def test_a_set_with_one_class_is_sized_by_the_labels():
    scores = classification_scores(["a", "a"], ["a", "a"], ["a", "b", "c"])
    assert scores["confusion"] == [[2, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert list(scores["labels"]) == ["a", "b", "c"]


def test_no_labels_give_no_scores():
    assert classification_scores([""], ["a"], ["a", "b"]) is None


def test_near_chance_follows_scikit_learns_adjusted_balanced_accuracy():
    rng, labels, found = np.random.default_rng(0), list("abcd"), set()
    for _ in range(30):
        truth = rng.choice(labels[:3], 200, p=[0.7, 0.2, 0.1])
        said = np.where(rng.random(200) < rng.uniform(0, 0.3), truth, "a")
        near = is_near_chance(classification_scores(truth, said, labels))
        assert near == (balanced_accuracy_score(truth, said, adjusted=True) < 0.1)
        found.add(near)
    assert found == {True, False}


def test_few_rows_or_one_class_are_no_evidence_of_chance():
    for truth, near in ("ab" * 10, True), ("ab" * 9, False), ("b" * 20, False):
        assert is_near_chance(classification_scores(truth, "a" * len(truth), ["a", "b"])) == near


def test_average_precision_on_a_worked_case_whatever_the_threshold():
    truth, margins = ["a", "b", "", "a", "b"], np.array([3, 2, 9, 1, -np.inf])
    for threshold in (0, 5):
        logits = np.stack([margins - threshold, np.zeros(5)], axis=1)
        found = ranking_scores(truth, logits, ["a", "b"], "a")
        assert found == {"average_precision": pytest.approx((1 + 2 / 3) / 2)}
    assert ranking_scores(["b"] * 5, logits, ["a", "b"], "a") == {}
