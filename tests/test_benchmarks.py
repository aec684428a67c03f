"""The benchmarks on tiny shapes. Each checks for itself that both sides compute the same."""

import argparse
import os
import re
import subprocess
import sys

import pytest

from jaxuda.models.backbone import PRESETS
from tests.support import shrunk
from tests.support.processes import ROOT

pytestmark = pytest.mark.benchmarks


@pytest.fixture(autouse=True)
def tiny_presets(tiny_data, no_hub, monkeypatch):
    for name, preset in shrunk.tiny_presets():
        monkeypatch.setitem(PRESETS, name, preset)


@pytest.mark.parametrize(
    ("name", "large"),
    [
        ("mmd", False),
        ("gpt2_language", False),
        ("mpnet_classification", False),
        ("llama_classification", False),
        ("modernbert_classification", False),
        ("cepc_final", False),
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


@pytest.mark.parametrize(
    ("part", "printed"),
    [
        ("speed", r"feuda_classification +1 .*\nfeuda_classification +2 "),
        ("agreement", r"(?s)(bfloat16 against.*fused against.*stacked against.*){3}"),
        ("resume", r"(?s)Resuming feuda_language at step 4.*same bits"),
        ("adapt", r"row,label,p_negative,p_positive"),
        ("cepc", r"cepc_source0_lambda1 +2 "),
        ("profile", r"(?s)runs1-devices1: kernels fill.*runs2-devices1: kernels fill"),
        ("peer", r"\| classification .*\n\| masking "),
        ("peer_compiled", r"\| classification( \| [^|]+){5} \|"),
        ("peer_others", r"\| cepc_grid .*\n\| t5_prediction .*\n\| bert_prediction "),
    ],
)
def test_each_part_of_the_gpu_script_runs_on_a_cpu(part, printed, tmp_path):
    (wrapper := tmp_path / "python").write_text(
        f'#!/bin/sh\nexec {sys.executable} -m tests.support.shrunk "$@"\n'
    )
    wrapper.chmod(0o755)
    own = {"PYTHON": wrapper, "TINY": "1", "JAX_PLATFORMS": "cpu", "HF_HOME": tmp_path}
    own["TORCHDYNAMO_DISABLE"] = "1"  # PyTorch would compile for minutes.
    words = [ROOT / "benchmarks/gpu.sh", tmp_path, part]
    done = subprocess.run(words, env=os.environ | own, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert re.search(printed, (tmp_path / f"{part}.txt").read_text()), done.stdout


def test_that_test_has_every_part():
    [parts] = re.findall(r"(?m)^parts=\((.*)\)", (ROOT / "benchmarks/gpu.sh").read_text())
    [cases] = test_each_part_of_the_gpu_script_runs_on_a_cpu.pytestmark
    assert parts.split() == [part for part, _ in cases.args[1]]
