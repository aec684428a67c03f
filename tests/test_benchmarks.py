"""The benchmarks on tiny shapes. Each checks for itself that both sides compute the same."""

import argparse
import dataclasses

import pytest

from jaxuda.models.backbone import PRESETS

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def tiny_presets(tiny_data, no_hub, monkeypatch):
    for name, (family, shape) in PRESETS.items():
        depth = {"encoder_layers": 1, "decoder_layers": 1} if family == "t5" else {"layers": 1}
        small = dataclasses.replace(
            shape, width=16, hidden_width=24, heads=2, vocabulary=600, **depth
        )
        monkeypatch.setitem(PRESETS, name, (family, small))


@pytest.mark.parametrize(
    ("name", "large"),
    [
        ("masking", True),
        ("mmd", False),
        ("gpt2_language", False),
        ("cepc_grid", True),
        ("cepc_final", False),
        ("t5_prediction", False),
        ("bert_prediction", False),
    ],
)
def test_a_workload_is_compared(name, large, capsys):
    from benchmarks.compare import compare

    flags = argparse.Namespace(large=large, random_weights=True, compile=False, turns=1, steps=1)
    compare(name, "cpu", flags)
    _, title, ours, theirs, *_ = capsys.readouterr().out.replace(",", "").split("|")
    assert (title.strip(), float(ours) > 0, float(theirs) > 0) == (name, True, True)


def test_the_kernels_are_compared():
    from benchmarks.kernels import KERNELS, compare_kernel

    for name in KERNELS:
        assert compare_kernel(name, 20, "cpu", turns=1).keys() == {"ours", "eager"}


def test_bfloat16_follows_float32():
    from benchmarks import precision
    from benchmarks.workloads import WORKLOADS, prepare
    from jaxuda.models.backbone import with_random_weights

    outline, stage, _ = prepare(WORKLOADS["masking"].config(large=True), "language")
    error, cosine = precision.gaps(stage, with_random_weights(outline).frozen)
    assert 0 < error < precision.MOST_LOSS_ERROR
    assert precision.LEAST_COSINE < cosine < 1
