"""The docs' Python, run as printed but on the tiny model."""

import re
import shutil

import numpy as np

from tests.support.processes import ROOT


def run_example(page, replacements):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    names = {}
    exec(code, names)
    return names


def test_the_pmap_example(tiny_folder):
    names = run_example("docs/architecture.md", {"google/flan-t5-small": str(tiny_folder)})
    losses = np.asarray(names["metrics"]["loss"])
    assert np.isfinite(losses).all()
    assert len(set(losses)) == 8  # Each device has its own dropout.


def test_the_python_example(settings, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(files[0], "kitchen.csv")
    shutil.copy(files[1], "concerts.csv")
    names = run_example("docs/usage.md", {"workdir=": f"config={settings!r}, workdir="})
    assert names["model"].labels == ["negative", "positive"]
