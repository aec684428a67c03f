import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from jaxuda.reports.embedding_map import Points, draw_map, lay_out
from jaxuda.reports.plots import as_png


def side(name, labels, predicted=False):
    kinds = np.unique(labels, return_inverse=True)[1]
    noise = np.random.default_rng(len(name)).normal(0, 0.1, (len(labels), 16))
    return Points(name, np.eye(16)[kinds] + noise, labels, predicted)


@pytest.mark.parametrize("umap", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_classes_that_lie_apart_are_drawn_apart_in_their_colours(umap):
    labels = ["a", "b", "c"] * 15
    _, by_class = draw_map(
        lay_out([side("source", labels), side("the target", labels)], umap), ""
    ).axes
    source, target = (
        (np.asarray(c.get_offsets()), c.get_facecolor()) for c in by_class.collections
    )
    nearest = KNeighborsClassifier(1).fit(source[0], labels).predict(target[0])
    assert list(nearest) == labels
    assert len(np.unique(source[1], axis=0)) == 3
    np.testing.assert_array_equal(source[1], target[1])


def test_names_stay_text_and_a_guess_is_marked():
    sides = [side("$x^$", ["_a", r"$\b$"]), side("t", ["_a"], predicted=True)]
    figure = draw_map(lay_out(sides, umap=True), "$^$")
    assert as_png(figure).startswith(b"\x89PNG")
    names = [[text.get_text() for text in axes.get_legend().get_texts()] for axes in figure.axes]
    assert names == [["source: $x^$", "target: t"], [r"$\b$", "_a"]]
    assert "predicted" in figure.axes[1].get_title()
