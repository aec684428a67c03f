import jax
import numpy as np
import pytest

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.data.batches.packing import Widths, fill_rows
from jaxuda.training import inference
from jaxuda.training.sharding import make_mesh
from tests.support import tiny


@pytest.mark.parametrize(("count", "choices", "devices"), [(401, 2, 1), (401, 2, 8), (1, 40, 8)])
def test_every_row_is_scored_once_and_in_order(backbone, monkeypatch, count, choices, devices):
    monkeypatch.setattr(inference, "_PLANNED_AT_ONCE", 150)
    examples = tiny.random_examples(count, choices=choices, longest=70)
    examples = examples.with_values(label=np.zeros(count, np.int32))
    model, params = backbone.model, tiny.trained_params(backbone.model, backbone.frozen)
    mesh = make_mesh(jax.devices()[:devices])
    compiled = inference._predictor(model, mesh)._cache_size()
    ours = inference.infer(model, backbone.frozen, params, examples, mesh).scores
    assert inference._predictor(model, mesh)._cache_size() <= compiled + 1

    unpacked = fill_rows(examples, [[i] for i in range(count)], Widths(*examples.longest()), count)
    np.testing.assert_allclose(ours, jax.jit(model)(backbone.frozen, params, unpacked).scores, 1e-5)


def test_a_row_is_no_wider_for_more_classes(backbone, monkeypatch):
    shapes, predictor = [], inference._predictor
    monkeypatch.setattr(
        inference,
        "_predictor",
        lambda *x: lambda *y: shapes.append(y[2].answers.shape) or predictor(*x)(*y),
    )
    model, params = backbone.model, tiny.trained_params(backbone.model, backbone.frozen)
    sizes = []
    for choices in (500, 101):
        examples = tiny.random_examples(3, choices=choices, longest=20)
        ours = inference.infer(
            model, backbone.frozen, params, examples, make_mesh(jax.devices()[:1])
        )
        sizes.append(max(map(np.prod, shapes)))
    assert (max(width for _, width in shapes) <= 256, sizes[0] <= 1024) == (True, True)
    unpacked = fill_rows(examples, [[0], [1], [2]], Widths(*examples.longest()), 3)
    whole = jax.jit(model)(backbone.frozen, params, unpacked)
    np.testing.assert_allclose(ours.scores, whole.scores, 1e-5)
    np.testing.assert_allclose(ours.features, whole.features, atol=1e-5)


@pytest.mark.parametrize("mean", [40, 70, 140])
def test_the_answers_leave_no_row_half_empty(mean):
    lengths = np.random.default_rng(0).gamma(2, mean / 2, 600).astype(int).clip(8, 256)
    inputs, answers = Ragged.of([[1] * n for n in lengths]), Ragged.of([[1] * 3] * 1200)
    batches = inference._batches(Examples(inputs, answers, 2), make_mesh(jax.devices()[:1]))
    assert np.mean([batch.input_segments > 0 for _, batch in batches]) > 0.85


@pytest.mark.parametrize(("count", "width"), [(300, 160), (3, 256)])
def test_many_texts_get_rows_of_their_own_width(count, width):
    examples = Examples(Ragged.of([[1] * 160] * count), Ragged.empty(count))
    assert inference._row_widths(examples) == (width, 0)
