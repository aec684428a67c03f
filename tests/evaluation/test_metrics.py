from jaxuda.evaluation.metrics import classification_scores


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
