"""Every family in bfloat16, against itself in float32, which test_parity.py checks."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from jaxuda.config.schema import ModelConfig
from jaxuda.models.backbone import load_backbone
from jaxuda.models.classifiers import HeadModel
from jaxuda.training.inference import infer
from jaxuda.training.sharding import make_mesh
from tests.support import tiny, tiny_bert
from tests.support.compare import relative_error
from tests.support.saved import DECODERS, ENCODERS, saved_by_transformers

ROUNDING = 2**-8  # Of one operand, at most.
NETWORKS = ["t5", "gpt2", "bert", "modernbert", "llama"]
VARIANTS = [name for name in (*ENCODERS, *DECODERS) if name not in NETWORKS]


def errors(pretrained, **how):
    """Of the loss. And of the gradient, over what rounding the weights alone does to float32's."""
    backbone = load_backbone(pretrained, ModelConfig(peft="none"))
    model = dataclasses.replace(backbone.model, peft="none")
    is_head = isinstance(model, HeadModel)
    examples = tiny_bert.random_examples(7, classes=2) if is_head else tiny.random_examples(7)
    batch = tiny.pack(examples, (64, 0)) if is_head else tiny.pack(examples)

    @functools.partial(jax.jit, static_argnums=0)
    @functools.partial(jax.value_and_grad, argnums=1)
    def both(model, params):
        return model(backbone.frozen, params, batch, jax.random.key(0)).nll.mean()

    params = model.init(backbone.frozen, 0)
    exact_loss, exact = both(model, params)
    _, nudged = both(model, jax.tree.map(lambda x: x.astype("bfloat16").astype("float32"), params))
    loss, gradient = both(dataclasses.replace(model, dtype="bfloat16", **how), params)
    assert {x.dtype for x in jax.tree.leaves((loss, gradient))} == {np.dtype("float32")}
    return abs(loss / exact_loss - 1), relative_error(gradient, exact) / relative_error(
        nudged, exact
    )


@pytest.mark.parametrize(
    "family", [*NETWORKS, *(pytest.param(x, marks=pytest.mark.slow) for x in VARIANTS)]
)
def test_the_loss_and_the_gradient_follow_float32s_within_its_rounding(family, tmp_path):
    of_loss, of_gradient = errors(saved_by_transformers(family, tmp_path))
    assert of_loss < ROUNDING
    assert 0.1 < of_gradient < 3  # A product rounds its weights, its input and its gradient.


@pytest.mark.slow
@pytest.mark.parametrize("family", NETWORKS)
def test_so_do_those_of_an_accelerator_which_keeps_its_states_in_bfloat16(family, tmp_path):
    of_loss, of_gradient = errors(saved_by_transformers(family, tmp_path), float32_states=False)
    # It rounds about four times as often, and the errors add as a random walk does.
    assert of_loss < 2 * ROUNDING
    assert of_gradient < 2 * 3


@pytest.mark.parametrize("family", ["t5", "bert"])
def test_float32_rounds_nothing(family, tmp_path):
    backbone = load_backbone(saved_by_transformers(family, tmp_path))
    batch = tiny.pack(tiny_bert.random_examples(3), (64, 0))
    program = jax.jit(backbone.model.activations).lower(backbone.frozen, {}, batch)
    assert "bf16" not in program.as_text()


def test_prediction_rounds_the_weights_once_to_the_same_effect(bert, monkeypatch):
    model = dataclasses.replace(bert.model, peft="none", dtype="bfloat16", head="tanh")
    given = model, bert.frozen, model.init(bert.frozen, 0), tiny_bert.random_examples(9)
    once = infer(*given, make_mesh(jax.devices()[:1]))
    monkeypatch.setattr("jaxuda.training.inference.with_rounded_matrices", lambda x, _: x)
    jax.tree.map(np.testing.assert_array_equal, once, infer(*given, make_mesh(jax.devices()[:1])))
