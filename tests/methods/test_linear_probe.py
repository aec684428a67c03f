"""The linear probe, against scikit-learn on vectors from PyTorch."""

import numpy as np
import pytest
import torch
import transformers
from scipy import special
from sklearn.linear_model import LogisticRegression

from jaxuda.methods.linear_probe import even_rows, fit_probe
from tests.support.tiny_bert import domain


@pytest.mark.parametrize(
    "cues", [{"good": "up", "bad": "down"}, {x: x for x in ("good", "bad", "fair")}]
)
def test_it_is_logistic_regression_on_the_frozen_vectors(adapt, bert_folder, cues):
    source, target = domain("kitchen", cues), domain("garden", cues)
    keys = {"model.pooling": "mean", "data.holdout": 0, "model.dtype": "float32"}
    model = adapt("linear_probe", keys, sources=[source], target=target)

    network = transformers.AutoModel.from_pretrained(bert_folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert_folder)
    with torch.no_grad():
        ours, theirs = (
            network(**tokenizer([text for text, _ in rows], return_tensors="pt"))[0].mean(1).numpy()
            for rows in (source, target)
        )
    linear = LogisticRegression(C=1 / 16, class_weight="balanced", tol=1e-8)
    scale = np.maximum(ours.std(axis=0), np.median(ours.std(axis=0)))
    expected = linear.fit(ours / scale, [label for _, label in source])
    found = model.predict_proba([text for text, _ in target])
    np.testing.assert_allclose(found, expected.predict_proba(theirs / scale), atol=2e-3)
    assert not any(stage["steps"] for stage in model.metrics["stages"])


@pytest.mark.parametrize("present", [[1], [0, 2], [0, 1, 3]])
def test_a_class_with_no_row_is_never_predicted(present):
    labels = np.repeat(present, 20)
    vectors = 5 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(len(labels), 4))
    found = special.softmax(fit_probe(vectors, labels, 4)(vectors), axis=1)
    assert (found.argmax(axis=1) == labels).all()
    assert np.delete(found, present, axis=1).max() < 1e-9


def test_a_feature_that_hardly_varies_gets_no_huge_weight():
    vectors = np.random.default_rng(0).normal(size=(200, 5)) * [1, 1, 1, 1e-8, 1e-33]
    assert np.abs(fit_probe(vectors, (vectors[:, 0] > 0).astype(int), 2).kernel).max() < 5


def test_a_sample_of_the_source_keeps_its_rare_classes():
    labels = np.repeat([0, 1, 2], [500, 3, 100])
    assert np.bincount(labels[even_rows(labels, 43)]).tolist() == [20, 3, 20]
    assert np.bincount(labels[even_rows(labels, 1)]).tolist() == [1, 1, 1]
