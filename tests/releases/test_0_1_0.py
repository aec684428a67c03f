"""Run folders as 0.1.0 saved them. Each must open, whole, in every later release."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxuda
from jaxuda.config.freeze import freeze
from jaxuda.system.run_files import read_record
from tests.support.compare import contents
from tests.support.resolving import prepare_run
from tests.support.sentence_folders import as_sentence_model
from tests.support.store import (
    STORED,
    every_method,
    fingerprints,
    probabilities,
    resuming,
    what_its_runs_read,
)

COMMANDS = json.loads((STORED / "format1/expected/commands.json").read_text())
CONTINUED = json.loads((STORED / "format1/expected/continued.json").read_text())
# How it behaved, in the keys that it lacked.
IMPLIED = {"model.pooling": "pooler", "model.keep_head": False, "masking.sentinels": True}
IMPLIED |= {"model.attention": "plain", "model.attention_dropout": "independent"}
IMPLIED |= {"auto.teachers": []}
IMPLIED |= {"data.encoding": "cp1252", "data.one_text_per_line": True}
RUNS = {
    "feuda": "t5",
    "auto": "bert",
    "sweep/cepc-seed0": "bert",
    "sweep/lora-seed0": "gpt2",
    "sweep/adapter-seed0": "t5",
}


@pytest.fixture
def release():
    return "format1"


@pytest.fixture(autouse=True)
def benchmark_data(stored, monkeypatch):
    monkeypatch.setenv("JAXUDA_DATA", "data")


def keys_of(value, path=()):
    """Every path of keys in some JSON."""
    if isinstance(value, list):
        return {found for item in value for found in keys_of(item, path)}
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys_of(item, (*path, key))}
    return {path}


@pytest.mark.parametrize(("run", "backbone"), RUNS.items())
def test_a_model_predicts_as_it_did(stored, run, backbone):
    model = jaxuda.load(run, model=backbone)
    np.testing.assert_allclose(model.predict_proba("concerts.csv"), probabilities(run), atol=1e-5)
    then = json.loads((stored / run / "metrics.json").read_text())
    if "cepc" in then:
        then["cepc"]["title"] = "paper"
    assert model.metrics == then


def test_a_model_keeps_its_pooler_and_its_tokens_whatever_else_its_folder_holds(stored):
    as_sentence_model(stored / "bert", prefix="loud ")
    (stored / "bert/added_tokens.json").write_text('{"ing": 69}')
    found = jaxuda.load("auto", model="bert").predict_proba("concerts.csv")
    np.testing.assert_allclose(found, probabilities("auto"), atol=1e-5)


@pytest.mark.parametrize("name", ["feuda", "auto", "sweep"])
def test_a_finished_folder_answers_its_command_and_is_left_alone(stored, name, command):
    before = contents(stored)
    status, _, errors = command(*COMMANDS[name])
    assert (status, "already finished" in errors) == (0, True), errors
    assert contents(stored) == before


def test_a_stopped_run_goes_on_from_its_checkpoint(stored, command):
    ended = contents(stored / "stopped/stages")
    status, _, errors = command(*COMMANDS["stopped"])
    assert (status, "Resuming feuda_classification" in errors) == (0, True), errors
    assert ended.items() < contents(stored / "stopped/stages").items()
    assert len([*stored.glob("stopped/stages/*")]) == 2
    assert json.loads((stored / "stopped/config.json").read_text())["format_version"] == 2
    for file in ("config.json", "metrics.json", "model/classifier.json"):
        now, then = (json.loads((stored / run / file).read_text()) for run in ("stopped", "feuda"))
        assert keys_of(then) <= keys_of(now)


@pytest.mark.parametrize(
    ("name", "resumed", "new_stages"),
    [
        ("grid", "Resuming cepc_source1_lambda1 at step 2", 2 + 2 + 1),
        ("shipped", "Resuming mmd at step 2", 1 + 2),
        ("sweep", "self_training_round1", 2),  # It grows, from a stage that it has.
    ],
)
@pytest.mark.slow
def test_a_folder_finishes_and_trains_nothing_twice(stored, command, name, resumed, new_stages):
    ended, before = contents(stored / name / "stages"), len([*stored.glob(f"{name}/stages/*")])
    status, _, errors = command(*CONTINUED[name])
    assert (status, resumed in errors) == (0, True), errors
    assert ended.items() < contents(stored / name / "stages").items()
    assert len([*stored.glob(f"{name}/stages/*")]) == before + new_stages
    expected = [path.parent for path in (stored / "expected" / name).rglob("predictions.csv")]
    assert expected
    for folder in expected:
        assert (
            probabilities(folder.relative_to(stored / "expected")).shape
            == probabilities(folder).shape
        )


def test_every_stage_of_every_method_has_the_fingerprint_that_it_had(stored, monkeypatch):
    def made_up(results, *_):
        """CEPC's terms, as the release's dry run made them up."""
        return np.array([x.outputs["target"].features[:, 0] for x in results], np.float64)

    for name in ("cost_terms", "capacity_terms"):
        monkeypatch.setattr(f"jaxuda.methods.cepc.plan.{name}", made_up)
    expected = json.loads((stored / "expected/fingerprints.json").read_text())
    configs = every_method(IMPLIED)
    for name, then in expected.items():
        now = fingerprints(configs[name] | {"udalm.weight": None}, then.values())
        # A round of self-training now has half the steps, so it is another stage.
        kept = {stage: x for stage, x in then.items() if not stage.startswith("self_training")}
        assert kept.items() <= now.items(), name


def test_a_folder_of_any_shipped_config_resumes_with_its_own_keys(stored):
    record = json.loads((stored / "feuda/config.json").read_text())
    for name, then in json.loads((stored / "expected/configs.json").read_text()).items():
        (stored / "feuda/config.json").write_text(json.dumps(record | {"config": then}))
        assert read_record(stored / "feuda").config == freeze(then | IMPLIED), name
        resumed = prepare_run(resuming(name), {}, stored / "feuda").config
        assert what_its_runs_read(resumed) == what_its_runs_read(freeze(then | IMPLIED)), name


def test_a_resume_needs_none_of_the_first_commands_keys(stored, command):
    files = "--source", "kitchen.csv", "--target", "concerts.csv"
    status, _, errors = command("adapt", *files, "--workdir", "stopped")
    assert (status, "method=feuda" in errors, "train.steps=4" in errors) == (0, True, True), errors
    assert "Resuming feuda_classification" in errors


def test_a_sweep_is_reported_again(stored, command):
    table = (stored / "sweep/report/runs.csv").read_text()
    shutil.rmtree("sweep/report")
    assert command("report", "--workdir", "sweep")[0] == 0
    assert (stored / "sweep/report/runs.csv").read_text() == table


def test_a_run_is_audited_and_exported(stored, command):
    assert command("audit", "--workdir", "auto", "--output", "sample.csv")[0] == 0
    assert set(pd.read_csv("sample.csv").text) == set(pd.read_csv("concerts.csv").text)
    assert command("export", "--workdir", "feuda", "--model", "t5", "--output", "out")[0] == 0
    assert (stored / "out/adapter_model.safetensors").is_file()


@pytest.mark.slow
def test_a_run_is_measured_and_taken_up_with_target_labels(stored, command):
    jaxuda.audit("auto", output="sample.csv")
    sheet, labels = pd.read_csv("sample.csv"), jaxuda.load("auto", model="bert").labels
    sheet.assign(label=np.resize(labels, len(sheet)))[:10].to_csv("sample.csv")
    assert jaxuda.audit("auto", "sample.csv")["rows"] == 10
    assert "Measured on the target" in (stored / "auto/report.html").read_text()

    before = contents(stored / "auto")
    words = "--start_from", "auto", "--target_labels", "sample.csv", "--workdir", "more"
    words += "--model", "bert"  # It has moved.
    status, _, errors = command("adapt", *words, "--config.target_labels.steps=2")
    assert (status, "target_labels 1/2" in errors) == (0, True), errors
    assert contents(stored / "auto") == before
    stages = [jaxuda.load(run, model="bert").metrics["stages"] for run in ("auto", "more")]
    then, now = ([stage["fingerprint"] for stage in own] for own in stages)
    assert (then[0] in now, "source_only 1/4" in errors) == (True, False)
