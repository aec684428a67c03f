"""Every method, on every backbone and with every kind of tuning."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jaxuda
from jaxuda.methods import METHODS
from tests.support.tiny_bert import domain

CUES = {"good": "up", "bad": "down"}
SOURCES = [domain("kitchen", CUES, 16), domain("concert", CUES, 16)]
TARGET = domain("garden", CUES, 21)

# Each is (the fixture of its folder, model.classifier).
BACKBONES = {
    "t5": ("tiny_folder", "prompt"),
    "gpt2": ("gpt2_folder", "prompt"),
    "bert": ("bert_folder", "head"),
    "t5 head": ("tiny_folder", "head"),
    "gpt2 head": ("gpt2_folder", "head"),
}
ONLY = dict.fromkeys(("feuda", "feuda_joint", "task_vectors", "udalm"), "prompt")
ONLY |= dict.fromkeys(("m3sda", "mdda", "cepc", "source_vote", "linear_probe"), "head")
HALF = {"mmd", "coral", "jan", "wasserstein"}  # Four in a row, so each tuning meets bfloat16.
QUICK = {("feuda", "gpt2"), ("dann", "bert")}
# With those, they have each method that no other test trains, and each backbone.
SLOW = {("task_vectors", "t5"), ("m3sda", "t5 head"), ("feuda_joint", "t5"), ("auto", "gpt2")}
SLOW |= {("wasserstein", "gpt2 head"), ("coral", "bert"), ("linear_probe", "t5 head")}
SLOW |= {("oracle", "bert"), ("source_target", "bert")}
MARKS = dict.fromkeys(QUICK, ()) | dict.fromkeys(SLOW, pytest.mark.slow)


def has_meaning(method, backbone):
    return ONLY.get(method, BACKBONES[backbone][1]) == BACKBONES[backbone][1]


PAIRINGS = list(itertools.product(METHODS, BACKBONES))
# The kinds of tuning take turns, so that each meets each backbone several times.
TUNED = [
    pytest.param(*pair, tuning, marks=MARKS.get(pair, pytest.mark.exhaustive))
    for backbone in BACKBONES
    for pair, tuning in zip(
        [pair for pair in PAIRINGS if pair[1] == backbone and has_meaning(*pair)],
        itertools.cycle(["ia3", "lora", "adapter", "none"]),
    )
]


# An encoder with a head for masked language modelling.
TUNED += [
    pytest.param("udalm", "masked", "none", marks=pytest.mark.slow),
    pytest.param("feuda", "masked", "ia3", marks=pytest.mark.exhaustive),
    pytest.param("task_vectors", "masked", "lora", marks=pytest.mark.exhaustive),
]


def adapt(request, method, backbone, workdir, **keys):
    folder, classifier = (BACKBONES | {"masked": ("masked_bert_folder", "head")})[backbone]
    config = {"model.classifier": classifier, "train.batch_size": 4, "mesh.max_devices": 1}
    config |= {"cepc.given_lambdas": [0.1], "data.max_length": 64} | keys
    named = {"model": request.getfixturevalue(folder), "steps": 3, "workdir": workdir}
    return jaxuda.adapt(SOURCES, TARGET, method=method, config=config, **named)


@pytest.mark.parametrize(("method", "backbone", "tuning"), TUNED)
def test_it_trains_saves_and_predicts(request, tmp_path, method, backbone, tuning):
    keys = {"model.peft": tuning, "model.dtype": "bfloat16" if method in HALF else "float32"}
    loaded = adapt(request, method, backbone, tmp_path, **keys)
    trained = [stage for stage in loaded.metrics["stages"] if stage["steps"]]
    assert all(np.isfinite(stage["last_loss"]) for stage in trained)
    assert loaded.metrics["upper_bound"] == (method in ("oracle", "source_target"))
    # The file was written by the model in memory, and `adapt` returns one read from the folder.
    written = pd.read_csv(tmp_path / "predictions.csv")[["p_down", "p_up"]].to_numpy()
    assert written.std(axis=0).min() > 0
    np.testing.assert_allclose(loaded.predict_proba([t for t, _ in TARGET]), written, atol=1e-7)


@pytest.mark.parametrize(("method", "backbone"), [p for p in PAIRINGS if not has_meaning(*p)])
def test_any_other_pairing_is_refused_by_name(request, tmp_path, method, backbone):
    with pytest.raises(jaxuda.UsageError, match=f"method {method} cannot run on .*tiny-.*It needs"):
        adapt(request, method, backbone, tmp_path)
    assert not (tmp_path / "config.json").exists()


@pytest.mark.parametrize(
    ("method", "backbone", "keys", "message"),
    [
        ("feuda", "gpt2", {"masking.words": "informative"}, "Unset masking.words"),
        ("feuda", "gpt2", {"masking.rate": 0.5}, "Unset masking.rate"),
        ("feuda", "gpt2", {"data.max_length": 300}, "Lower data.max_length to 29"),
        ("mmd", "bert", {"model.classifier": "prompt"}, "answers no prompt"),
        ("mmd", "t5", {"model.lora_rank": 4}, "need model.peft=lora"),
        ("mmd", "t5", {"train.microbatches": 3}, "must divide train.batch_size=4"),
        ("wasserstein", "t5", {"train.microbatches": 4}, "train.batch_size of 8 or more"),
        ("feuda", "t5", {"data.cut_unlabelled": True}, "needs data.shots"),
        ("self_training", "bert", {"self_training.after_feuda": True}, "masked language"),
        ("feuda", "masked", {"masking.instruction": "Fill:"}, "Unset masking.instruction"),
        ("mmd", "t5", {"model.pooling": "mean"}, "set model.classifier=head"),
        ("auto", "bert", {"self_training.anchor": {"upp": 0.2}}, "Did you mean 'up'"),
        ("auto", "bert", {"self_training.anchor": {"up": 0.2, "down": 0.3}}, "add up to 0.5"),
        ("source_target", "t5", {"data.best_source": True}, "trains on one source"),
    ],
)
def test_a_setting_with_no_meaning_is_refused(request, tmp_path, method, backbone, keys, message):
    with pytest.raises(jaxuda.UsageError, match=message):
        adapt(request, method, backbone, tmp_path, **keys)
    assert not (tmp_path / "config.json").exists()
