"""`predict --keep`, and what a failure leaves."""

import json
import os
import signal

import pandas as pd
import pyarrow.parquet
import pytest

import jaxuda
from jaxuda.trained import predictor
from tests.support.processes import ROOT, python
from tests.support.reading import write

ROWS = [
    {"id": 2**60 + 1, "code": "007", "label": "x", "text": "=SUM(A1)", "tags": ["a"], "n": None},
    {"id": -5, "code": "NA", "label": None, "text": 'a\rb "c",\td é', "tags": None, "n": None},
    {"id": None, "code": "", "label": "y", "text": "@you " + "good " * 999, "tags": [], "n": 0.1},
]


@pytest.fixture(scope="module")
def run(settings, bert_folder, tmp_path_factory):
    keys = {"method": "source_only", "model.name": bert_folder}
    jaxuda.run(settings | keys, folder := tmp_path_factory.mktemp("run"))
    return folder


@pytest.fixture
def predict(run, command, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"in.jsonl": "\n".join(map(json.dumps, ROWS))}))
    monkeypatch.setattr(predictor, "_ROWS_AT_ONCE", 2)
    return lambda *flags, place="in.jsonl": command(
        "predict", "--workdir", run, "--input", place, *flags
    )


def test_json_keeps_every_value_and_one_note_gives_the_shortened_share(predict, tmp_path):
    notes = predict("--keep", "all", "--output", "out.jsonl")[2]
    found = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [*found[0]][:5] == ["row", "label", "p_negative", "p_positive", "id"]
    for number, (ours, given) in enumerate(zip(found, ROWS, strict=True)):
        assert {key: ours["input_label" if key == "label" else key] for key in given} == given
        assert ours["row"] == number
    assert (notes.count("shortened"), "1 of 3 texts (33.3%)" in notes) == (1, True)


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".tsv", "\t")])
def test_a_spreadsheet_gets_text_and_no_formula(predict, suffix, separator):
    assert predict("--keep", "ID, code,text", "--output", f"out{suffix}")[0] == 0
    found = pd.read_csv(f"out{suffix}", sep=separator, dtype=str, keep_default_na=False)
    assert (list(found.id), list(found.code)) == ([str(2**60 + 1), "-5", ""], ["007", "NA", ""])
    assert list(found.text) == ["'=SUM(A1)", ROWS[1]["text"], "'" + ROWS[2]["text"]]


def test_parquet_keeps_numbers_and_text(predict):
    assert predict("--keep", "all", "--output", "out.parquet")[0] == 0
    found = pyarrow.parquet.read_table("out.parquet").to_pydict()
    for name in ("id", "code", "text"):
        assert found[name] == [row[name] for row in ROWS]
    assert (found["tags"], found["n"]) == (['["a"]', None, "[]"], [None, None, "0.1"])


def test_kept_columns_are_replaced_only_by_the_same(predict):
    flags = "--output", "out.csv", "--keep"
    assert [predict(*flags, keep)[0] for keep in ("id", "id", "id,code", "code", "")] == [
        0,
        0,
        0,
        2,
        2,
    ]
    assert "Did you mean 'code'" in predict("--keep", "cod")[2]


def test_each_file_of_a_folder_names_its_own_columns(predict, run, tmp_path):
    write(tmp_path, {"in/a.csv": "id,text\n1,good\n", "in/b.csv": "Review,Id\nbad,2\nfair,3\n"})
    assert predict("--keep", "id", "--output", "out.csv", place="in")[0] == 0
    found, model = pd.read_csv("out.csv"), jaxuda.load(run)
    assert (list(found.id), list(found.row)) == ([1, 2, 3], [0, 1, 2])
    assert list(found.p_positive) == pytest.approx(
        model.predict_proba(["good", "bad", "fair"])[:, 1], abs=1e-6
    )
    assert model.predict_proba("in").shape == (3, 2)


def test_a_late_fault_or_a_stop_leaves_no_output(predict, tmp_path, monkeypatch):
    write(tmp_path, {"bad.jsonl": (tmp_path / "in.jsonl").read_text() + "\n{"})
    assert predict("--output", "out.csv", place="bad.jsonl")[0] == 2
    monkeypatch.setattr(predictor.logger, "info", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        predict("--output", "out.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.jsonl", "in.jsonl"]


@pytest.mark.slow
def test_a_full_disk_under_standard_output_is_one_line_and_leaves_nothing(run, tmp_path):
    write(tmp_path, {"in.txt": "good\n" * 9000})
    script = (
        "import os, resource, sys; from jaxuda.cli import main\n"
        f"os.dup2(os.open({str(tmp_path / 'out.csv')!r}, os.O_WRONLY | os.O_CREAT), 1)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (99_000, 99_000)); sys.exit(main())"
    )
    flags = "predict", "--workdir", run, "--input", tmp_path / "in.txt"
    done = python("-c", script, *flags, cwd=ROOT, JAX_ENABLE_COMPILATION_CACHE="false")
    assert (done.returncode, done.stderr.removeprefix("Predicted 8192 rows.\n")) == (
        2,
        "error: Cannot write the predictions: File too large.\n",
    )
    assert (tmp_path / "out.csv").read_bytes() == b""


def test_text_never_becomes_a_number_and_an_output_never_an_input(predict, tmp_path):
    write(tmp_path, {"in/a.jsonl": '{"id": 1, "text": "good"}', "in/b.csv": "id,text\n007,bad\n"})
    assert "write .jsonl or .csv" in predict("--keep", "id", "--output", "o.parquet", place="in")[2]
    assert "a part of the input" in predict("--output", "in/out.csv", place="in")[2]
    assert predict("--keep", "file,id", place="in")[1].endswith(",in/b.csv,007\r\n")
