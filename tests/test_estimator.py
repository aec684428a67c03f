"""The scikit-learn estimator, in scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxuda
from tests.support.tiny_bert import domain

TARGET = [text for text, _ in domain("garden", {"good": "", "bad": "", "fair": ""})]


@pytest.fixture
def estimator(bert_folder):
    keys = {"model.pooling": "mean", "mesh.max_devices": 1}
    return jaxuda.AdaptiveClassifier(TARGET, method="linear_probe", model=bert_folder, config=keys)


def source(*classes):
    texts, labels = zip(
        *domain("kitchen", dict(zip(["good", "bad", "fair"], classes, strict=False))), strict=True
    )
    return list(texts), np.array(labels)


@pytest.mark.parametrize("classes", [(10, 9, -1), (True, False), (2.0, 1.0), ("b  c", "Z", "a")])
def test_labels_come_back_in_their_own_type_and_order(estimator, classes):
    texts, labels = source(*classes)
    predicted = estimator.fit(pd.Series(texts), labels.tolist()).predict(np.array(texts))
    assert (estimator.classes_.tolist(), predicted.dtype) == (sorted(classes), labels.dtype)
    assert estimator.score(texts, labels) == (predicted == labels).mean() > 0.8
    assert (estimator.classes_[estimator.predict_proba(texts).argmax(axis=1)] == predicted).all()


def test_it_pickles_and_clones(estimator):
    estimator.fit(*source(0, 1))
    copy = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(copy.predict_proba(TARGET), estimator.predict_proba(TARGET))
    fresh = clone(copy)
    assert fresh.get_params() == estimator.get_params()
    with pytest.raises(NotFittedError):
        fresh.predict(TARGET)


def test_a_search_over_a_pipeline_keeps_the_target_whole(estimator, monkeypatch):
    seen, adapt = [], jaxuda.api.adapt
    monkeypatch.setattr(
        jaxuda.api, "adapt", lambda *x, **more: seen.append(x[1]) or adapt(*x, **more)
    )
    texts, labels = source(0, 1)
    assert len(texts) == len(TARGET)
    steps = make_pipeline(FunctionTransformer(np.char.lower), estimator)
    search = GridSearchCV(steps, {"adaptiveclassifier__seed": [1]}, cv=2, scoring="roc_auc")
    assert search.fit(texts, labels).best_score_ > 0.9
    assert seen == [TARGET] * 3
    with pytest.warns(UserWarning, match="would have split it"):
        steps.fit(texts, labels, adaptiveclassifier__target=TARGET)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(["a", "A"], "differ only in how"), ([0, None], "missing value"), ([0.5, 1.5], "continuous")],
)
def test_labels_that_it_would_misread_are_refused(estimator, labels, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(["good", "bad"], labels)


@pytest.mark.parametrize(
    ("classes", "dtype"), [((10, 9), "Int64"), ((True, False), "boolean"), ((10, 9), object)]
)
def test_pandas_labels_keep_their_kind(estimator, classes, dtype):
    texts, labels = source(*classes)
    predicted = estimator.fit(texts, pd.Series(labels.tolist(), dtype=dtype)).predict(texts)
    assert (estimator.classes_.tolist(), predicted.dtype) == (sorted(classes), labels.dtype)
