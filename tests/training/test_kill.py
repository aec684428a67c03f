"""Real processes that are killed and started again. Dropout is on.

tests/runs/test_faults.py has the folder that a kill leaves at each other write.
"""

import json
import re
import signal

import pandas as pd
import pytest

import jaxuda
from jaxuda.models.pretrained.weight_files import load_params
from tests.support.compare import change, relative_error
from tests.support.processes import ROOT, adapt_flags, python
from tests.support.tiny_bert import domain

pytestmark = pytest.mark.slow

OUTPUTS = ("model/params.safetensors", "predictions.csv")


def rarely(*case):
    return pytest.param(*case, marks=pytest.mark.exhaustive)


@pytest.fixture(scope="module")
def flags(settings):
    longer = settings | {"train.steps": 12, "train.checkpoint_every": 4}
    return lambda workdir: adapt_flags(longer, workdir)


@pytest.fixture(scope="module")
def uninterrupted(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert python("launch.py", *flags(folder)).returncode == 0
    return [(folder / name).read_bytes() for name in OUTPUTS]


@pytest.mark.parametrize(
    ("name", "trigger", "moment", "status", "resumed"),
    [
        # A save runs in the background, so the one before may be the last that is whole.
        rarely("SIGKILL", "step", 12 + 10, -signal.SIGKILL, "feuda_classification at step [48]"),
        ("SIGKILL", "rename", r"checkpoints/\w+/8$", -signal.SIGKILL, "feuda_language at step 4"),
        rarely("SIGKILL", "rename", r"checkpoints/\w+/4$", -signal.SIGKILL, "feuda_language 1/12"),
        ("SIGTERM", "step", 12 + 7, 143, "feuda_classification at step 7"),
        rarely("SIGTERM", "step", 12, 143, r"Prompt: .*\nfeuda_classification 1/12"),
        ("SIGINT", "step", 3, 130, "feuda_language at step 3"),
    ],
)
def test_the_same_command_ends_with_the_same_bits(
    flags, uninterrupted, tmp_path, name, trigger, moment, status, resumed
):
    killed = python("-m", "tests.support.killed", name, trigger, moment, *flags(tmp_path))
    assert killed.returncode == status, killed.stderr
    assert "Traceback" not in killed.stderr
    assert not (tmp_path / "metrics.json").exists()

    again = python("launch.py", *flags(tmp_path))
    assert again.returncode == 0, again.stderr
    assert re.search(resumed, again.stderr), again.stderr
    assert [(tmp_path / name).read_bytes() for name in OUTPUTS] == uninterrupted


@pytest.fixture(scope="module")
def sweep(settings, tmp_path_factory):
    """Its command, with carried state and scores during training, and its uninterrupted folder."""
    # As `jaxuda.run` has it, where `adapt` would choose by the processor.
    settings = settings | {"model.dtype": "float32"}
    keys = settings | {"train.steps": 12, "train.checkpoint_every": 4, "train.eval_every": 3}
    keys |= {"method": ROOT / "tests/support/methods/carrying.py", "data.max_length": 32}
    keys |= {"sweep.grid": {"options.weight": [0.5, 5]}, "mesh.workers": 2}
    keys |= {"mesh.max_devices": 2}
    folder = tmp_path_factory.mktemp("workers")
    assert python("launch.py", *adapt_flags(keys, folder)).returncode == 0
    [stage] = json.loads(next(folder.glob("*/metrics.json")).read_text())["stages"]
    assert stage["stacked_runs"] == 2
    return keys, folder


def results_in(folder):
    patterns = "report/curves.csv", "stages/*/state.*", *(f"*/{name}" for name in OUTPUTS)
    return {p.relative_to(folder): p.read_bytes() for one in patterns for p in folder.glob(one)}


@pytest.mark.parametrize(("name", "status"), [rarely("SIGKILL", -9), ("SIGTERM", 143)])
def test_a_sweep_on_two_workers_with_carried_state_resume_bit_for_bit(
    sweep, tmp_path, name, status
):
    flags, expected = adapt_flags(sweep[0], tmp_path), results_in(sweep[1])
    killed = python("-m", "tests.support.killed", name, "step", 11, *flags)
    assert (killed.returncode, "Traceback" in killed.stderr) == (status, False), killed.stderr
    again = python("launch.py", *flags)
    assert (again.returncode, "Resuming carrying" in again.stderr) == (0, True), again.stderr
    assert len(expected) == 1 + 2 * 3
    assert results_in(tmp_path) == expected


def test_two_workers_give_the_results_of_one(sweep, tmp_path):
    jaxuda.run(sweep[0] | {"mesh.workers": None, "mesh.max_devices": 1}, tmp_path)
    for path in (found := [*tmp_path.glob(f"*/{OUTPUTS[0]}")]):
        ours, theirs = (load_params(x / path.relative_to(tmp_path)) for x in (sweep[1], tmp_path))
        assert relative_error(change(ours), change(theirs)) < 1e-4
    assert len(found) == 2


def test_auto_killed_in_each_of_its_stages_ends_with_the_same_bits(
    settings, bert_folder, masked_bert_folder, gpt2_folder, tmp_path
):
    for side, place in (("source", "kitchen"), ("target", "garden")):
        rows = pd.DataFrame(domain(place, {"good": "up", "bad": "down"}), columns=["text", "label"])
        rows.to_csv(tmp_path / f"{side}.csv", index=False)
    keys = settings | {"data.source": [tmp_path / "source.csv"], "method": "auto"}
    keys |= {"data.target": tmp_path / "target.csv", "model.name": bert_folder}
    keys |= {"auto.teachers": f"{masked_bert_folder},{gpt2_folder}"}
    keys |= {"train.steps": 12, "train.checkpoint_every": 4}
    whole, cut = (adapt_flags(keys, tmp_path / name) for name in ("whole", "cut"))
    assert python("launch.py", *whole).returncode == 0
    stages = json.loads((tmp_path / "whole/metrics.json").read_text())["stages"]
    names = {stage["name"]: stage["fingerprint"] for stage in stages}
    for file in (
        f"{names['teacher1_source']}/outputs",
        f"{names['teacher2_target']}/stage.json",
        r"checkpoints/\w+/8$",  # Of the fine-tuned teacher.
        f"{names['student']}/outputs",
    ):
        killed = python("-m", "tests.support.killed", "SIGKILL", "rename", file, *cut)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    again = python("launch.py", *cut)
    assert (again.returncode, "Resuming student" in again.stderr) == (0, True), again.stderr
    for name in OUTPUTS:
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
