"""Self-training and auto's choice, on a tiny BERT."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxuda
from jaxuda.methods.auto import judge
from jaxuda.methods.self_training.plan import Mixes, no_surer
from jaxuda.methods.self_training.sample import Sample, Scored
from jaxuda.methods.task import Task
from jaxuda.training.stage import supervised_loss
from tests.methods.conftest import CUES
from tests.methods.test_class_mix import simulate
from tests.support.tiny_bert import domain


def rows_of(*kinds):
    """Each kind is its words, its label and its rows."""
    rng = np.random.default_rng(0)
    return [
        (" ".join([words, *rng.choice(list("abcdefgh"), 3)]), label)
        for words, label, rows in kinds
        for _ in range(rows)
    ]


# Both have the same teacher, which cannot give the new word both labels.
@pytest.mark.parametrize(("share", "label"), [(0.6, "up"), (0.3, "down")])
def test_a_student_learns_the_pseudo_label_of_a_word_that_only_the_target_has(adapt, share, label):
    target = rows_of(*((f"garden garden {cue}", "", 30) for cue in ("good", "fair")))
    target += rows_of(("garden garden bad", "", 40))
    keys = {"self_training.anchor": {"up": share}, "self_training.loosen": False}
    model = adapt("self_training", keys | {"self_training.share": 1}, target=target)
    predictor = model._predictor  # Its offsets alone would give that answer.
    predictor.trained = dataclasses.replace(predictor.trained, offsets=())
    assert model.predict([text for text, _ in target[30:60]]) == [label] * 30


def test_the_anchor_loosens_unless_it_is_held(adapt, tmp_path):
    target = rows_of(("garden garden good", "up", 12), ("garden garden bad", "down", 88))
    free = adapt("self_training", target=target).metrics
    assert free["self_training"]["loosened"]
    assert free["target"]["accuracy"] > 0.97

    target[-18:] = rows_of(("garden garden fair", "down", 18))  # The least clear of the rest.
    keys = {"self_training.loosen": False, "self_training.anchor": {"up": 0.3}}
    held = adapt("self_training", keys, target=target, workdir=tmp_path)
    written = pd.read_csv(tmp_path / "predictions.csv")["label"].tolist()
    assert written == held.predict([text for text, _ in target])
    assert written.count("up") == 30


def broken_loss(model, batches, options, progress):
    return supervised_loss(model, batches, options, progress)[0] * np.nan, {}


def collapsing_loss(model, batches, options, progress):
    return -model(batches["examples"]).scores[:, 0].mean() * 10, {}


@pytest.mark.parametrize(
    ("loss", "why"), [(broken_loss, "diverged"), (collapsing_loss, "collapsed")]
)
def test_auto_falls_back_to_the_model_before_self_training(adapt, monkeypatch, loss, why, tmp_path):
    usual = Task.supervised

    def supervised(task, name, *stream, **fields):
        stage = usual(task, name, *stream, **fields)
        return dataclasses.replace(stage, loss=loss) if "round" in name else stage

    monkeypatch.setattr(Task, "supervised", supervised)
    model = adapt("auto", {"self_training.share": 0.5}, workdir=tmp_path)
    texts = [text for text, _ in domain("garden", CUES)]
    assert model.metrics["auto"]["chosen"] == "source_only"
    assert f"it {why}" in (tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(
        model.predict_proba(texts), adapt("source_only").predict_proba(texts)
    )


def upside_down_loss(model, batches, options, progress):
    return -supervised_loss(model, batches, options, progress)[0], {}


@pytest.mark.parametrize(
    ("loss", "why"), [(broken_loss, "diverged"), (upside_down_loss, "worse than the linear probe")]
)
def test_auto_falls_back_to_the_probe(adapt, monkeypatch, loss, why):
    usual = Task.supervised
    monkeypatch.setattr(
        Task, "supervised", lambda *x, **more: dataclasses.replace(usual(*x, **more), loss=loss)
    )
    keys = {"model.pooling": "mean", "self_training.share": 0.5}  # That asks for a round.
    texts = [text for text, _ in domain("garden", CUES)]
    model = adapt("auto", keys)
    assert model.metrics["auto"]["chosen"] == "linear_probe"
    assert why in model.metrics["auto"]["reason"]
    np.testing.assert_array_equal(
        model.predict_proba(texts), adapt("linear_probe", keys).predict_proba(texts)
    )


def test_a_head_that_propagation_mends_is_as_sure_as_the_probe(adapt, monkeypatch):
    usual, loss = Task.supervised, {"loss": upside_down_loss}
    monkeypatch.setattr(Task, "supervised", lambda *x: dataclasses.replace(usual(*x), **loss))
    keys, texts = {"model.pooling": "mean"}, [text for text, _ in domain("garden", CUES)]
    model, probe = adapt("auto", keys), adapt("linear_probe", keys)
    assert "chose label_propagation" in model.metrics["auto"]["reason"]
    assert "rejected source_only" in model.metrics["auto"]["reason"]
    ours, theirs = (one.predict_proba(texts).max(axis=1).mean() for one in (model, probe))
    assert ours == pytest.approx(theirs, abs=0.05)


def test_a_last_step_that_overflows_falls_back_to_the_probe(adapt):
    keys = {"train.learning_rate": 1e12, "train.steps": 1, "train.warmup": 0}
    assert "rejected source_only: it diverged" in adapt("auto", keys).metrics["auto"]["reason"]


@pytest.mark.parametrize(
    ("keys", "last"),
    [
        ({"self_training.anchor": {"up": 0.4}}, "label_propagation"),
        ({"self_training.rounds": 2}, "self_training_round2"),
    ],
)
def test_a_head_gets_label_propagation_unless_rounds_are_asked_for(adapt, keys, last):
    assert adapt("auto", keys).metrics["auto"]["candidates"][-1]["name"] == last


def test_a_student_is_no_surer_than_its_teacher():
    (target, _), (source, truth) = simulate([0.5, 0.5], 1), simulate([0.5, 0.5], 1, seed=1)
    teacher = Scored("", None, 2 * target, 2 * source, Sample({}, truth, np.zeros(2)))
    mixes = Mixes(np.full(2, 0.5), np.full(2, 0.5), lean=0.5)
    # The simulated scores are calibrated as they are.
    assert no_surer(5 * target, teacher, mixes) == pytest.approx(5, rel=0.06)


def test_the_checks_pass_a_sound_model_and_name_what_is_wrong_with_others():
    mix = np.array([0.7, 0.3])
    (target, _), (source, truth) = simulate(mix, rows=800), simulate(mix, rows=800, seed=1)
    baseline = Scored("source_only", None, target, source, Sample({}, truth, np.zeros(2)))
    noise = np.random.default_rng(2).normal(size=target.shape)
    changes = {
        "": {"target": target + noise / 2},
        "collapsed": {"target": target + np.array([30, 0])},
        "worse than source-only": {"source": source + 6 * noise},
        "strays": {"target": noise},
    }
    for why, change in changes.items():
        first, second = judge([baseline, dataclasses.replace(baseline, **change)], mix)
        assert not first.rejected
        assert why in second.rejected
        assert bool(why) == bool(second.rejected)


@pytest.mark.slow
def test_a_sweep_trains_what_self_training_shares_with_the_others_once(settings, tmp_path):
    keys = {"sweep.methods": ["source_only", "feuda", "auto"], "self_training.after_feuda": True}
    keys["self_training.rounds"] = 2
    runs = jaxuda.run(settings | keys, tmp_path)
    alone, feuda, auto = ({stage["fingerprint"] for stage in run["stages"]} for run in runs)
    assert alone | feuda < auto
    assert runs[2]["stages"][-1]["name"] == "self_training_round2"


def test_a_class_with_no_held_out_row_does_not_pin_the_anchor(adapt):
    source = rows_of(("kitchen kitchen bad", "down", 120), ("kitchen kitchen good", "up", 2))
    target = rows_of(("kitchen kitchen bad", "down", 70), ("kitchen kitchen good", "up", 30))
    assert adapt("auto", sources=[source], target=target).metrics["target"]["accuracy"] > 0.95
