"""What folders of 0.2.0 need beyond test_every_release.py: they have no marks and no ledger."""

import json
import os
import shutil
from functools import partial

import pandas as pd
import pytest

import jaxuda
from jaxuda.config.freeze import freeze
from jaxuda.config.migration import former_copy_key
from jaxuda.data.loading import load_problem
from jaxuda.runs import inputs

pytestmark = pytest.mark.usefixtures("stored")


@pytest.fixture
def release():
    return "0.2.0"


def test_its_report_is_replaced_only_if_it_was_not_edited(stored, command):
    shutil.copytree("sweep", "edited")
    assert command("report", "--workdir", "sweep", "--metric", "f1")[0] == 0
    table = stored / "edited/report/table.md"
    table.write_text(text := table.read_text().replace("cepc", "CEPC"))
    os.utime(table, (later := table.stat().st_mtime + 60, later))
    assert (command("report", "--workdir", "edited")[0], table.read_text()) == (2, text)


def test_a_run_whose_target_is_gone_is_audited_and_takes_the_labels(stored):
    (stored / "concerts.csv").unlink()
    sheet = pd.read_csv("labels.csv").dropna()
    assert jaxuda.audit("auto", sheet[:12])["rows"] == 12
    assert json.loads((stored / "auto/audit.json").read_text())["rows"] == len(sheet)
    assert jaxuda.audit("auto", sheet[:-1])["rows"] == len(sheet) - 1
    found, rows = (
        pd.read_csv("auto/predictions.csv"),
        sheet.id.str.extract(r"r(\d+)")[0].astype(int),
    )
    assert found.label[rows[:-1]].tolist() == sheet.label[:-1].tolist()


def test_its_labels_and_sheets_outlive_a_target_that_grows(stored):
    target, sheet = pd.read_csv("concerts.csv"), pd.read_csv("labels.csv").dropna()
    pd.concat([target, pd.DataFrame({"text": ["A new one"]})]).to_csv("concerts.csv", index=False)
    for keys in (
        {"start_from": "labelled"},
        {"start_from": "auto", "data.target_labels": "labels.csv"},
    ):
        ledger = load_problem(
            freeze(keys | {"data.source": "kitchen.csv", "data.target": "concerts.csv"})
        ).ledger
        assert [(x.text, x.label) for x in ledger.training] == [
            *zip(sheet.text, sheet.label, strict=True)
        ]
        assert all(map(ledger.measures, ledger.training))


def test_a_folder_keeps_the_source_rows_that_it_held_out(stored, command, monkeypatch):
    source = pd.read_csv("kitchen.csv")
    pd.concat([source, source.assign(text=source.text.str.upper())]).to_csv("both.csv", index=False)
    words = "adapt", "--source", "both.csv", "--target", "concerts.csv", "--workdir", "split"
    words += "--model", "bert", "--method", "linear_probe", "--config.mesh.max_devices=1"
    with monkeypatch.context() as patch:
        patch.setattr(inputs, "load_problem", partial(load_problem, copy_key=former_copy_key))
        assert command(*words)[0] == 0
    assert "already finished" in command(*words)[2]


@pytest.mark.slow
def test_a_run_that_starts_from_one_takes_up_its_stages(stored, command):
    words = "--start_from", "auto", "--target_labels", "labels.csv", "--workdir", "more"
    words += "--config.target_labels.steps=2", "--config.target_labels.folds=2"
    status, _, errors = command("adapt", *words, "--model", "bert")
    assert (status, "source_only 1/4" in errors) == (0, False), errors
    then, now = (jaxuda.load(run, model="bert").metrics for run in ("labelled", "more"))
    tuned = [x["fingerprint"] for x in then["stages"] + now["stages"] if x["name"] == "source_only"]
    assert tuned[0] == tuned[1]
    assert now["target_labels"]["rows"] == then["target_labels"]["rows"]
