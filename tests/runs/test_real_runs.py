"""The shipped configs, on a real checkpoint."""

import json

import pytest

from tests.support.processes import ROOT, python

pytestmark = pytest.mark.slow

# As if it were not installed: transformers takes a module that fails to import for a present one.
HIDE_PYTORCH = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
"""


@pytest.fixture(autouse=True)
def compile_as_a_user_does(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")


def test_the_quickstart_learns_with_no_data_and_no_pytorch(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HIDE_PYTORCH)
    hidden = {"PYTHONPATH": str(tmp_path), "JAXUDA_DATA": str(tmp_path)}
    done = python(ROOT / "launch.py", "--config", "quickstart", cwd=tmp_path, **hidden)
    assert (done.returncode, "PyTorch" in done.stderr) == (0, False), done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[1:]] == ["source_only", "feuda"]
    for method in ("source_only", "feuda"):
        metrics = tmp_path / "runs" / "quickstart" / f"{method}-seed0" / "metrics.json"
        assert json.loads(metrics.read_text())["source"]["accuracy"] > 0.8


@pytest.mark.exhaustive
def test_a_short_run_on_the_real_reviews_beats_the_untrained_model(real_data, tmp_path):
    short = ["--config.method=source_only", "--config.train.steps=40", "--workdir", tmp_path]
    done = python("launch.py", "--config", "configs/feuda/amazon_cpu.py", *short)
    assert done.returncode == 0, done.stderr
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["source"]["rows"], metrics["target"]["rows"]) == (400, 400)
    assert metrics["source"]["accuracy"] > 0.8  # Untrained, it is near 0.6.
    assert metrics["stages"][0]["real_token_share"] > 0.8
