"""The benchmarks on tiny shapes. Each checks for itself that both sides compute the same."""

import re

import pytest

from benchmarks.kit import shrunk
from jaxuda.models.backbone import PRESETS

pytestmark = pytest.mark.benchmarks


@pytest.fixture(autouse=True)
def tiny_presets(tiny_data, no_hub, monkeypatch):
    for name, preset in shrunk.tiny_presets():
        monkeypatch.setitem(PRESETS, name, preset)


@pytest.mark.parametrize(
    ("name", "peers"),
    [
        ("mmd", 2),
        ("roberta", 2),
        ("gpt2_language", 2),
        ("mpnet_classification", 2),
        ("llama_classification", 2),
        ("modernbert_classification", 2),
        ("cepc_final", 2),
        ("t5_prediction", 1),
        ("minilm_prediction", 2),  # Random weights have no tokenizer for sentence-transformers.
    ],
)
def test_a_workload_is_compared_with_each_peer(name, peers, capsys, monkeypatch, tmp_path):
    from benchmarks.compare import main

    monkeypatch.setenv("HF_HOME", str(tmp_path))  # Our side's process must find no model either.
    main([name, "--random_weights", "--eager", "--turns=1", "--steps=1", "--predicted=40"])
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.startswith(f"| {name} |")
    ratios = re.findall(r"([\d.]+) \([\d.]+ to [\d.]+\)", row)
    assert [float(ratio) > 0 for ratio in ratios] == [True] * peers


def test_the_kernels_are_compared():
    from benchmarks.kernels import KERNELS, compare_kernel

    for name in KERNELS:
        assert compare_kernel(name, 20, "cpu", turns=1).keys() == {"ours", "eager"}
