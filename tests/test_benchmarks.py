"""The benchmarks on tiny shapes. Each checks for itself that both sides compute the same."""

import itertools
import re

import pytest

from benchmarks.kit import shrunk
from benchmarks.speed import racing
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
    from benchmarks.speed.compare import main

    monkeypatch.setenv("HF_HOME", str(tmp_path))  # Our side's process must find no model either.
    main([name, "--random_weights", "--eager", "--turns=1", "--steps=1", "--predicted=40"])
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.startswith(f"| {name} |")
    ratios = re.findall(r"([\d.]+) \([\d.]+ to [\d.]+\)", row)
    assert len(ratios) == peers


def test_a_peer_that_computes_something_else_is_refused(monkeypatch, tmp_path):
    from benchmarks.speed.compare import main
    from benchmarks.speed.peer.steps import Trainer

    right = Trainer._supervised_loss
    monkeypatch.setattr(Trainer, "_supervised_loss", lambda *given: 2 * right(*given))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with pytest.raises(AssertionError, match="roberta"):
        main(["roberta", "--random_weights", "--eager", "--turns=1", "--steps=1"])


def test_a_race_leaves_out_the_first_turn_and_gives_ours_over_the_peers(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(racing.time, "perf_counter", lambda: next(clock))
    sides = {"ours": [100, 6, 8, 2].__getitem__, "peer": [1, 2, 2, 2].__getitem__}
    assert racing.speed_up(racing.race(sides, turns=3), "peer") == "3.00 (1.0 to 4.0)"


def test_the_kernels_are_compared():
    from benchmarks.speed.kernels import KERNELS, compare_kernel

    for name in KERNELS:
        assert compare_kernel(name, 20, "cpu", turns=1).keys() == {"ours", "eager"}
