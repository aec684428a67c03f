"""ONNX exports, against jaxuda's own probabilities."""

import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxuda
from jaxuda.models.backbone import load_backbone
from jaxuda.models.classifiers import Ensemble, with_offsets
from tests.support import tiny
from tests.support.exports import (
    BOTTLENECKS,
    FOREIGN,
    FULL,
    HEAD,
    LORA,
    MINILM,
    MULTILINGUAL,
    PAIRS,
    TANH,
    TEXTS,
    classifier,
    files_that_hold,
    saved,
    script_of,
    student,
)
from tests.support.processes import ROOT
from tests.support.saved import saved_by_transformers
from tests.support.sentence_folders import as_sentence_model

pytestmark = pytest.mark.onnx

REVIEWS = [*tiny.reviews("concerts").text]


_SERVING = """
import json, sys
from predict import Classifier
model, rows = Classifier(), json.loads(sys.argv[1])
print(json.dumps([model.predict_proba(rows, batch_size=n).tolist() for n in (1, 3, 50)]))
"""


@pytest.fixture(scope="module")
def assert_agrees(tmp_path_factory):
    """In a new environment, whose tokenizers may be far newer than the one that jaxuda has."""
    subprocess.run(
        [sys.executable, "-m", "venv", place := tmp_path_factory.mktemp("v")], check=True
    )
    subprocess.run([place / "bin/pip", "install", "-q", "onnxruntime", "tokenizers"], check=True)

    def check(model, folder, rows):
        rows = [*rows, *(x if isinstance(rows[0], str) else (x, x) for x in FOREIGN)]
        line = [place / "bin/python", "-EBc", _SERVING, json.dumps(rows)]
        for found in json.loads(subprocess.check_output(line, cwd=folder)):
            np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-4)

    return check


@pytest.mark.parametrize(
    ("family", "keys", "more"),
    [
        ("bert", LORA, {"pairs": True}),
        ("bert", TANH | FULL, {"ensemble": Ensemble((0, 1, 0), majority=True)}),
        ("roberta", {}, {"pairs": True}),
        ("xlm-roberta", FULL | {"pooling": "max"}, {}),
        ("distilbert", TANH | BOTTLENECKS, {"ensemble": Ensemble((0, 1), (0.2, 0.8))}),
        ("mpnet", {"pooling": "mean", "prefix": "fair "}, {"pairs": True}),
        ("modernbert", {}, {}),
        ("t5", HEAD, {"pairs": True}),
        ("gpt2", HEAD, {}),
        ("llama", HEAD | LORA, {}),
        ("mistral", HEAD | FULL, {"pairs": True}),
        ("qwen2", HEAD | {"pooling": "last"}, {}),
    ],
    ids=str,
)
def test_every_head_classifier_converts_for_any_batch_and_length(
    family, keys, more, assert_agrees, tmp_path
):
    model = classifier(saved(family, tmp_path), keys, **more)
    model.export(folder := tmp_path / "out", format="onnx")
    assert_agrees(model, folder, PAIRS if more.get("pairs") else TEXTS)
    # The converter notes each node's source file, and the adapters are merged.
    assert files_that_hold(folder, tmp_path, sys.prefix, ROOT, "lora_", "ia3_") == []


@pytest.mark.parametrize(
    ("family", "keys"),
    [("distilbert", TANH | BOTTLENECKS), ("t5", HEAD), ("gpt2", HEAD), ("llama", HEAD | LORA)],
    ids=str,
)
def test_each_kind_of_layer_is_multiplied_in_int8(family, keys, tmp_path):
    model = classifier(saved(family, tmp_path), keys)
    model.export(folder := tmp_path / "out", format="onnx", int8=True)
    found = script_of(folder).predict_proba(TEXTS)
    np.testing.assert_allclose(found, model.predict_proba(TEXTS), atol=0.03)
    assert b"MatMulInteger" in (folder / "model.onnx").read_bytes()


def test_a_sentence_model_with_a_prefix_in_lower_case_does_too(assert_agrees, tmp_path):
    folder = saved_by_transformers("qwen3", tmp_path / "qwen3").folder
    files = as_sentence_model(folder, "weightedmean", "Query: ", pools_prefix=False, lowercase=True)
    model = classifier(load_backbone(files), {})
    model.export(tmp_path / "out", format="onnx")
    assert_agrees(model, tmp_path / "out", TEXTS)


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL])
def test_the_default_students_do_too(name, assert_agrees, tmp_path):
    model = student(name)
    model.export(tmp_path, format="onnx")
    assert_agrees(model, tmp_path, [*TEXTS, *REVIEWS[:20]])


def test_the_script_warns_as_jaxuda_does(bert, tmp_path, caplog):
    model, texts = classifier(bert, FULL), [None, np.nan, " ", *TEXTS]
    model.export(tmp_path, format="onnx")
    caplog.clear()
    labels, told = model.predict(texts), [*caplog.messages]
    caplog.clear()
    assert script_of(tmp_path).predict(texts) == labels
    assert (caplog.messages, len(told)) == (told, 2)
    assert script_of(tmp_path).predict_proba([]).shape == (0, 3)


@pytest.mark.parametrize("int8", [False, True])
def test_a_model_too_large_for_one_file_has_two(bert, tmp_path, monkeypatch, int8):
    monkeypatch.setattr("jaxuda.trained.exports.onnx_graph._LARGEST_FILE", 0)
    model = classifier(bert, FULL)
    model.export(tmp_path / "out", format="onnx", int8=int8)
    folder = (tmp_path / "out").rename(tmp_path / "moved")
    assert {path.name for path in folder.glob("model*")} == {"model.onnx", "model.onnx.data"}
    assert script_of(folder).predict(TEXTS) == model.predict(TEXTS)


def test_int8_that_changes_many_labels_leaves_nothing(bert, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxuda.trained.exports.pytorch_folder.with_offsets",
        lambda params, offsets: with_offsets(params, -100 * offsets),
    )
    with pytest.raises(jaxuda.UsageError, match="int8 must keep 90% of the labels"):
        classifier(bert, FULL).export(tmp_path / "out", format="onnx", int8=True)
    assert [*tmp_path.iterdir()] == []


def test_the_default_student_in_int8_is_small_and_ignores_a_texts_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    model = student(MINILM)
    assert model.export(tmp_path, format="onnx", int8=True).same_labels >= 0.98
    assert logging.root.handlers == []
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 25e6
    together, alone = (script_of(tmp_path).predict_proba(REVIEWS, batch_size=n) for n in (64, 1))
    assert np.median(abs(together - alone)) < 1e-6


def test_the_tutorials_end_predicts_with_only_onnxruntime_and_tokenizers(
    settings, bert_folder, tmp_path
):
    jaxuda.run(settings | {"model.name": bert_folder, "method": "auto"}, tmp_path / "runs/fourth")
    *_, lines = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    # `make test-onnx` has done that.
    lines = lines.replace('pip install "jaxuda[onnx]"\n', "")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    given = {"cwd": tmp_path, "capture_output": True, "text": True}
    given["env"] = os.environ | {"PATH": path, "PYTHONPATH": ""}
    done = subprocess.run(["bash", "-ec", lines], **given)
    assert done.returncode == 0, done.stderr

    label, share = done.stdout.splitlines()[-1].split("\t")
    model, text = jaxuda.load(tmp_path / "runs/fourth"), lines.split('"')[-2]
    assert label == model.predict([text])[0]
    assert float(share) == pytest.approx(model.predict_proba([text]).max(), abs=0.02)
    listed = subprocess.run(["serving/bin/pip", "list", "--format=json"], **given).stdout
    installed = {package["name"].lower() for package in json.loads(listed)}
    assert "onnxruntime" in installed
    assert not installed & {"jax", "jaxuda", "torch", "transformers", "onnx"}
