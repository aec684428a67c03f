"""`data.test`: rows that are only scored."""

import json

import pandas as pd
import pytest

import jaxuda
from tests.support import tiny

ROWS = tiny.reviews("concerts")


@pytest.fixture
def run(settings, bert_folder, tmp_path):
    def with_test(name, rows, keys=None):
        rows.to_csv(path := tmp_path / f"{name}.csv", index=False)
        own = {
            "method": "auto",
            "model.name": bert_folder,
            "data.test": path,
            "train.eval_every": 3,
        }
        return jaxuda.run(settings | own | (keys or {}), tmp_path / name)[0]

    return with_test


@pytest.mark.slow
def test_neither_its_texts_nor_its_labels_change_the_model(run, settings, bert_folder, tmp_path):
    flipped = ROWS.label.map({"positive": "negative", "negative": "positive"})
    tests = {"a": ROWS[50:70], "b": ROWS.assign(label=flipped)[50:70], "c": ROWS[80:113]}
    found = {name: run(name, rows) for name, rows in tests.items()}
    jaxuda.run(settings | {"method": "auto", "model.name": bert_folder}, tmp_path / "none")
    for file in ("params.safetensors", "classifier.json"):
        assert len({path.read_bytes() for path in tmp_path.glob(f"*/model/{file}")}) == 1
    assert found["a"]["target"]["accuracy"] + found["b"]["target"]["accuracy"] == pytest.approx(1)
    written = pd.read_csv(tmp_path / "c/predictions.csv").label
    assert list(written) == jaxuda.load(tmp_path / "none").predict(list(tests["c"].text))
    assert found["c"]["target"]["accuracy"] == (written == list(tests["c"].label)).mean()


def test_shared_rows_are_counted(files, bert_folder, command, tmp_path):
    pd.concat([tiny.reviews("kitchen")[:3], ROWS[36:50]]).to_csv(tmp_path / "test.csv", index=False)
    flags = "--source", files[0], "--target", files[1], "--model", bert_folder
    flags += (f"--config.data.test={tmp_path / 'test.csv'}",)
    found = json.loads(command("check", *flags, "--json")[1])
    assert (found["target"]["rows"], found["test"]["rows"]) == (41, 17)
    first, second = (x for x in found["warnings"] if "test rows" in x)
    assert (first[:11], "a source" in first) == ("3 of the 17", True)
    assert (second[:11], "the target's" in second) == ("5 of the 17", True)
    assert "\ntest " in command("check", *flags)[1]


def test_an_audit_samples_the_rows_that_were_predicted(run, command, tmp_path):
    run("a", ROWS[50:70])
    assert command("audit", "--workdir", tmp_path / "a", "--output", tmp_path / "x.csv")[0] == 0
    assert set(pd.read_csv(tmp_path / "x.csv").text) == set(ROWS.text[50:70])


def test_what_has_no_meaning_with_a_test_file_is_refused(run, tmp_path):
    with pytest.raises(jaxuda.UsageError, match="is a test file, but has no labels"):
        run("a", ROWS[["text"]])
    ROWS[["text"]][:30].to_csv(bare := tmp_path / "bare.csv", index=False)
    with pytest.raises(jaxuda.UsageError, match="has none outside its test rows"):
        run("a", ROWS[50:], {"method": "oracle", "data.target": bare})
    with pytest.raises(jaxuda.UsageError, match="several targets"):
        run("a", ROWS[50:], {"sweep.pairs": "a.csv:b.csv,b.csv:a.csv"})
