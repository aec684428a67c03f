"""Folders of format 1 that leant on what is now retired. Each is a stored one, edited."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxuda
from jaxuda.system.run_files import read_record
from tests.support.compare import contents
from tests.support.store import STORED, probabilities

COMMANDS = json.loads((STORED / "0.2.0/expected/commands.json").read_text())


def set_keys(folder, keys):
    record = json.loads((folder / "config.json").read_text())
    for key, value in keys.items():
        section, name = key.split(".")
        record["config"][section][name] = value
    (folder / "config.json").write_text(json.dumps(record))


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_sweep_whose_grid_has_a_retired_key_keeps_its_runs(stored, command):
    sweep = stored / "sweep"
    set_keys(sweep, {"sweep.grid": {"train.paired_batches": ["true", "false"]}})
    for run in list(sweep.glob("*-seed0")):
        for value in (True, False):
            own = shutil.copytree(run, f"{run}-train.paired_batches={value}")
            set_keys(sweep / own, {"train.paired_batches": value})
        shutil.rmtree(run)

    assert command("report", "--workdir", "sweep")[0] == 0
    table = pd.read_csv("sweep/report/runs.csv")
    assert table.groupby("train.paired_batches").target.count().to_dict() == {False: 3, True: 3}
    status, _, errors = command(*COMMANDS["sweep"])
    assert (status, "already finished" in errors) == (0, True), errors
    found = jaxuda.load("sweep/lora-seed0-train.paired_batches=False", model="gpt2")
    expected = probabilities("sweep/lora-seed0-train.paired_batches=False")
    np.testing.assert_allclose(found.predict_proba("concerts.csv"), expected, atol=1e-5)


@pytest.mark.parametrize("release", ["format1"])
def test_an_unfinished_auto_of_0_1_0_keeps_its_fine_tuned_stage(stored, command):
    folder = stored / "auto"
    words = json.loads((folder.parent / "expected/commands.json").read_text())["auto"]
    tuned = json.loads((folder / "metrics.json").read_text())["stages"][0]
    (folder / "metrics.json").unlink()
    shutil.rmtree(folder / "model")
    before = contents(folder / "stages")
    status, _, errors = command(*words)
    assert (status, "source_only 1/4" in errors) == (0, False), errors
    assert before.items() < contents(folder / "stages").items()
    stages = jaxuda.load(folder, model="bert").metrics["stages"]
    assert (tuned["name"], tuned["fingerprint"]) in [(x["name"], x["fingerprint"]) for x in stages]


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_folder_whose_label_column_was_guessed_finishes_once_it_is_named(stored, command):
    rows = pd.read_csv("kitchen.csv").rename(columns={"label": "verdict"})
    rows.assign(number=range(len(rows))).to_csv("kitchen.csv", index=False)
    status, _, errors = command(*COMMANDS["stopped_auto"])
    assert (status, "['text', 'verdict', 'number']" in errors) == (2, True), errors
    status, _, errors = command(*COMMANDS["stopped_auto"], "--config.data.label_column=verdict")
    assert (status, "Resuming source_only at step 2" in errors) == (0, True), errors


@pytest.mark.parametrize("release", ["format1"])
def test_files_are_read_as_0_1_0_read_them_and_values_beyond_the_limits_open(stored):
    folder = stored / "feuda"
    keys = {"data.encoding": "latin-99", "data.shots": 10**12, "sweep.seeds": [0, 0]}
    set_keys(folder, keys)
    record = read_record(folder)
    data = record.config.data
    assert (data.encoding, data.one_text_per_line, data.shots) == ("cp1252", True, 10**8)
    assert (record.config.sweep.seeds, record.vocabulary_only) == ((0,), True)
