"""The run folders that tests/support/store.py saved for each release. All must open, whole."""

import json
import shutil

import numpy as np
import pytest

import jaxuda
from jaxuda.config.freeze import freeze
from jaxuda.config.migration import without_retired_keys
from jaxuda.system.run_files import read_record
from tests.support.compare import contents
from tests.support.resolving import prepare_run
from tests.support.store import (
    STORED,
    every_method,
    every_model,
    fingerprints,
    probabilities,
    resuming,
    what_its_runs_read,
)

# `format1` is laid out in another way, and has test_0_1_0.py.
COMMANDS = {
    path.parts[-3]: json.loads(path.read_text())
    for path in sorted(STORED.glob("*.*/expected/commands.json"))
}
MODELS = [
    (release, path.parent.relative_to(STORED / release).as_posix())
    for release in COMMANDS
    for path in sorted((STORED / release).rglob("metrics.json"))
]
# The stage in which each was stopped, and how many it has left.
STOPS = {
    "stopped_auto": ("source_only", 3),
    "stopped_grid": ("cepc_source1_lambda1", 2 + 2 + 1),
    "stopped_cepc": ("cepc_paired", 1),
    "stopped_student": ("student", 1),
}
FINISHED = [(release, x) for release in COMMANDS for x in COMMANDS[release] if x not in STOPS]
STOPPED = [
    pytest.param(release, name, marks=[pytest.mark.slow] * (name == "stopped_grid"))
    for release in COMMANDS
    for name in STOPS
    if name in COMMANDS[release]
]
# Of its `auto`, only the fine-tuning is a part of today's recipe.
BEFORE_THE_STUDENT = "0.2.0"

each_release = pytest.mark.parametrize("release", COMMANDS)


@pytest.mark.parametrize(("release", "run"), MODELS)
def test_a_model_predicts_as_it_did(stored, run):
    config = read_record(stored / run).config
    model = jaxuda.load(run, model=config.model.name)
    found = model.predict_proba(config.data.target)
    np.testing.assert_allclose(found, probabilities(run), atol=1e-5)
    assert model.metrics == json.loads((stored / run / "metrics.json").read_text())


@pytest.mark.parametrize(("release", "name"), FINISHED)
def test_a_finished_folder_answers_its_command_and_is_left_alone(stored, release, name, command):
    before = contents(stored)
    status, _, errors = command(*COMMANDS[release][name])
    assert (status, "already finished" in errors) == (0, True), errors
    assert contents(stored) == before


@pytest.mark.parametrize(("release", "name"), STOPPED)
def test_a_stopped_run_goes_on_from_its_checkpoint(stored, release, name, command):
    stage, new_stages = STOPS[name]
    [checkpoint] = stored.glob(f"{name}/checkpoints/*/[0-9]*")
    resumed = f"Resuming {stage} at step {checkpoint.name}."
    ended, before = contents(stored / name / "stages"), len([*stored.glob(f"{name}/stages/*")])
    status, _, errors = command(*COMMANDS[release][name])
    assert (status, resumed in errors) == (0, True), errors
    assert ended.items() < contents(stored / name / "stages").items()
    assert len([*stored.glob(f"{name}/stages/*")]) == before + new_stages
    if (release, name) != (BEFORE_THE_STUDENT, "stopped_auto"):
        expected = probabilities(f"expected/{name}")
        np.testing.assert_allclose(probabilities(name), expected, atol=1e-4)


@each_release
def test_every_stage_of_every_method_has_the_fingerprint_that_it_had(stored, release):
    expected = json.loads((stored / "expected/fingerprints.json").read_text())
    configs = every_method() | every_model()
    its_default = {"udalm.weight": read_record(stored / "modern").config.udalm.weight}
    for name, then in expected.items():
        now = fingerprints(configs[name] | its_default, then.values())
        if release == BEFORE_THE_STUDENT and name.startswith("auto"):
            assert now["source_only"] == then["source_only"], name
        else:
            assert now == then, name


@each_release
def test_a_folder_of_any_shipped_config_resumes_with_its_own_keys(stored):
    record = json.loads((stored / "modern/config.json").read_text())
    for name, then in json.loads((stored / "expected/configs.json").read_text()).items():
        (stored / "modern/config.json").write_text(json.dumps(record | {"config": then}))
        resumed = prepare_run(resuming(name), {}, stored / "modern").config
        expected = freeze(without_retired_keys(then))
        assert what_its_runs_read(resumed) == what_its_runs_read(expected), name


@each_release
def test_a_sweep_is_reported_again(stored, command):
    table = (stored / "sweep/report/runs.csv").read_text()
    shutil.rmtree("sweep/report")
    assert command("report", "--workdir", "sweep")[0] == 0
    assert (stored / "sweep/report/runs.csv").read_text() == table


@each_release
def test_a_run_is_measured_as_it_was_and_exported(stored, command):
    then = json.loads((stored / "auto/audit.json").read_text())
    now = jaxuda.audit("auto", "labels.csv")["runs"][0]
    assert now["accuracy"] == pytest.approx(then["accuracy"], abs=1e-12)
    assert command("export", "--workdir", "chat", "--model", "qwen2", "--output", "out")[0] == 0
    assert (stored / "out/adapter_model.safetensors").is_file()
