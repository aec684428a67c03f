"""Fused attention against the plain one, and that against its equation. Dropout is on."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from jaxuda.config.schema import ModelConfig
from jaxuda.errors import UsageError
from jaxuda.models import attention, attention_choice
from jaxuda.models.attention import Mask, attend, prepare_mask
from jaxuda.models.attention_choice import check_kernel, choose_attention
from jaxuda.models.backbone import PRESETS
from jaxuda.models.dropout import NO_DROPOUT, Drop, token_places
from tests.support import tiny, tiny_bert
from tests.support.compare import relative_error

T5, BERT = (PRESETS[name] for name in ("google/t5-v1_1-base", "google-bert/bert-base-uncased"))


@pytest.fixture(autouse=True)
def fresh_checks():
    for cached in (check_kernel, attention_choice._warn_once):
        cached.cache_clear()
    attention_choice.attend_both_ways.clear_cache()


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(attention, "_interprets", lambda: True)


def loss_and_gradient(backbone, kernel, choices=1, widths=(47, 25)):
    """All weights are trained, and so T5's position bias is. The widths are odd."""
    model = dataclasses.replace(backbone.model, peft="none", attention=kernel)
    if hasattr(model, "classes"):
        batch = tiny.pack(tiny_bert.random_examples(7), (widths[0] + 16, 0), spare_rows=1)
    else:
        batch = tiny.pack(tiny.random_examples(7, choices=choices), widths, spare_rows=1)

    def loss(params):
        outputs = model(backbone.frozen, params, batch, jax.random.key(0))
        return (outputs.scores * np.arange(1, outputs.scores.shape[1] + 1)).mean()

    return jax.jit(jax.value_and_grad(loss))(model.init(backbone.frozen, 0))


def assert_same(ours, theirs):
    assert float(ours[0]) == pytest.approx(float(theirs[0]), rel=1e-5)
    assert relative_error(ours[1], theirs[1]) < 1e-4


@pytest.mark.parametrize(("kernel", "key_heads"), [("plain", 3), ("plain", 1), ("xla", 3)])
def test_shared_dropout_drops_the_same_weights_for_every_query(kernel, key_heads):
    rng, segments = np.random.default_rng(0), np.array([[1, 1, 1, 2, 2, 2, 2, 0]])
    query, (key, value) = rng.normal(size=(1, 8, 3, 4)), rng.normal(size=(2, 1, 8, key_heads, 4))
    bias = rng.normal(size=(3, 8, 8))
    dropout = Drop(0.4, jax.random.key(0), token_places(segments, np.arange(8)))
    how = prepare_mask(kernel, Mask(segments, segments, causal=True, bias=bias), 3, "float32")
    ours = attend(*map(jax.numpy.array, (query, key, value)), how, dropout, scale=0.5)

    kept = np.asarray(dropout(np.ones((1, 8, 3))))[0].T
    assert len(np.unique(kept)) == 2
    key, value = (np.broadcast_to(x, query.shape)[0] for x in (key, value))
    logits = 0.5 * np.einsum("qhd,khd->hqk", query[0], key) + bias
    visible = (segments == segments.T) & np.tri(8, dtype=bool)
    weights = softmax(np.where(visible, logits, -np.inf), axis=-1) * kept[:, None]
    assert relative_error(ours[0, :7], np.einsum("hqk,khd->qhd", weights, value)[:7]) < 1e-5


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("kernel", "width", "window"),
    [("plain", 45, 3), ("xla", 45, 3), ("plain", 17, 3), ("splash", 45, 3), ("plain", 800, None)],
)
def test_a_window_and_a_long_row_with_grouped_queries_follow_the_equation(kernel, width, window):
    rng = np.random.default_rng(0)
    segments = np.sort(rng.integers(0, 3, (2, width)))[:, ::-1].copy()
    query, (key, value) = rng.normal(size=(2, width, 4, 8)), rng.normal(size=(2, 2, width, 2, 8))

    @jax.jit
    def mixed(*states):
        how = prepare_mask(kernel, Mask(segments, segments, window=window), 4, "float32")
        assert bool(how.block) == (width == 45 and kernel != "splash")
        return attend(*states, how, NO_DROPOUT)

    near = abs(np.arange(width) - np.arange(width)[:, None]) <= (window or width)
    visible = (segments[:, :, None] == segments[:, None]) & near
    logits = np.einsum("rqhd,rkhd->rhqk", query, key.repeat(2, axis=2))
    weights = softmax(np.where(visible[:, None], logits, -np.inf), axis=-1)
    expected = np.einsum("rhqk,rkhd->rqhd", weights, value.repeat(2, axis=2))
    assert relative_error(mixed(query, key, value)[segments > 0], expected[segments > 0]) < 1e-5


@pytest.mark.parametrize(
    ("family", "choices"), [("backbone", 1), ("backbone", 2), ("gpt2", 1), ("gpt2", 2), ("bert", 1)]
)
def test_neither_the_fused_call_nor_the_packing_changes_a_loss_or_gradient(
    request, family, choices
):
    run = functools.partial(loss_and_gradient, request.getfixturevalue(family), choices=choices)
    assert_same(run("xla"), run("plain", widths=(24, 12)))


@pytest.mark.parametrize(("family", "choices"), [("gpt2", 1), ("gpt2", 2), ("bert", 1)])
def test_splash_attention_in_interpret_mode(request, interpreted, family, choices):
    run = functools.partial(loss_and_gradient, request.getfixturevalue(family), choices=choices)
    assert_same(run("splash"), run("plain"))


def test_independent_dropout_trains_with_the_plain_call_and_predicts_with_the_fused(backbone):
    model = dataclasses.replace(backbone.model, attention="xla", shared_dropout=False)
    given = backbone.frozen, model.init(backbone.frozen, 0), tiny.pack(tiny.random_examples(4))

    def is_fused(*key):
        return "BTNH" in jax.jit(model).lower(*given, *key).as_text(debug_info=True)

    assert (is_fused(jax.random.key(0)), is_fused()) == (False, True)


@pytest.mark.parametrize(
    ("platform", "keys", "network", "kernel"),
    [
        ("gpu", {}, T5, "cudnn"),
        ("gpu", {"attention": "plain"}, T5, "plain"),
        ("gpu", {"dtype": "float32"}, T5, "plain"),
        ("gpu", {}, dataclasses.replace(T5, head_width=20), "plain"),
        ("tpu", {}, BERT, "plain"),
        ("tpu", {"attention": "fused"}, BERT, "splash"),
        ("tpu", {"attention": "fused"}, T5, "plain"),
        ("cpu", {}, BERT, "plain"),
        ("cpu", {"attention": "fused", "dtype": "float32"}, BERT, "xla"),
    ],
)
def test_the_kernel_follows_the_device_the_dtype_and_the_shapes(platform, keys, network, kernel):
    options = ModelConfig(**{"dtype": "bfloat16"} | keys)
    assert choose_attention(options, network, platform) == kernel


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "needs model.dtype=bfloat16"), ({"attention_dropout": "independent"}, "=shared")],
)
def test_fused_is_refused_where_it_cannot_be_had(keys, message):
    with pytest.raises(UsageError, match=message):
        choose_attention(ModelConfig(attention="fused", **keys), T5, "gpu")


def _wrong_gradient(fused):
    return lambda query, key, *rest, **how: fused(query, jax.lax.stop_gradient(key), *rest, **how)


@pytest.mark.parametrize(
    ("breaking", "said"),
    [
        (lambda fused: fused, ""),
        (lambda fused: lambda *given, **how: fused(*given[:3], **how), "differs"),
        (lambda fused: lambda *given, **how: fused(*given, **how) * np.nan, "differs"),
        (_wrong_gradient, "differs"),
        (lambda fused: lambda *given, **how: fused(*given[:4], **how), "differs"),
        (lambda fused: lambda *_, **__: 1 / 0, "ZeroDivisionError"),
    ],
    ids=["sound", "no bias", "NaN", "wrong gradient", "no mask", "error"],
)
def test_auto_checks_the_fused_call_once_and_falls_back(monkeypatch, caplog, breaking, said):
    real, calls = jax.nn.dot_product_attention, []

    def on_a_cpu(*given, implementation, **how):
        calls.append(implementation)
        return real(*given, **how)

    monkeypatch.setattr(jax.nn, "dot_product_attention", breaking(on_a_cpu))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    chosen = {choose_attention(ModelConfig(dtype="bfloat16"), T5, "gpu") for _ in range(2)}
    assert chosen == {"plain" if said else "cudnn"}
    assert calls in ([], ["cudnn"] * 2)  # Self-attention, and an answer's.
    assert [said in message for message in caplog.messages] == [True] * bool(said)


@pytest.mark.parametrize(("error", "said"), [(1.0, "differs"), (0.0, "another host")])
def test_every_host_takes_part_in_the_check_and_falls_back(monkeypatch, error, said):
    votes = []
    monkeypatch.setattr(attention_choice, "fused_error", lambda *_: error)
    monkeypatch.setattr(attention_choice.hosts, "from_each", lambda own: votes.append(own) or [1])
    assert said in check_kernel("cudnn", 64, "bfloat16")
    assert votes == [bool(error)]


@pytest.mark.parametrize(("width", "kernel"), [(8190, "cudnn"), (8192, "plain")])
def test_a_mask_too_large_for_cudnn_takes_plain_attention(width, kernel):
    found = []
    segments = jax.ShapeDtypeStruct((1, width), np.int32)
    jax.eval_shape(
        lambda x: found.append(prepare_mask("cudnn", Mask(x, x), 32, "bfloat16")), segments
    )
    assert found[0].kernel == kernel
    assert found[0].dense.dtype == (bool if kernel == "cudnn" else np.float32)
