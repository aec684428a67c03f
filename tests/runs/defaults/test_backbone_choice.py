"""What `adapt` leaves to auto."""

import json

import pytest

import jaxuda
from jaxuda.methods import propagation
from jaxuda.runs.defaults import backbone_choice, recipes
from jaxuda.runs.inputs import Inputs
from jaxuda.runs.resolve import adapt_layers, resolve_experiment, user_layers
from tests.support import tiny
from tests.support.processes import python
from tests.support.tiny_bert import domain

CUES = {"good": "up", "bad": "down"}


@pytest.fixture
def small(monkeypatch, bert_folder, tiny_folder):
    """Tiny backbones in place of the Hub's."""
    backbones = {"encoder": str(bert_folder), "prompted": str(tiny_folder), "multilingual": "many"}
    monkeypatch.setattr(recipes, "CPU", recipes.Budget(backbones, 6, 6, 48))
    return backbones


def resolve(keys, weights=True):
    given = user_layers({}, keys)
    return resolve_experiment(given, adapt_layers(given), None, Inputs(), weights)


def on_files(folder, source, target):
    for name, rows in (("source", source), ("target", target)):
        lines = [json.dumps({"text": text, "label": label}) for text, label in rows]
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    return {"data.source": [folder / "source.jsonl"], "data.target": folder / "target.jsonl"}


@pytest.mark.slow
def test_auto_is_the_default_says_what_it_does_and_keeps_its_choices(
    small, command, tmp_path, monkeypatch
):
    keys = on_files(tmp_path, domain("kitchen", CUES), domain("garden", CUES))
    words = ["adapt", "--source", *keys["data.source"], "--target", keys["data.target"]]
    words += ["--workdir", tmp_path / "run", "--config.mesh.max_devices=1"]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(propagation, "propagate", interrupt)
        status, _, errors = command(*words)
    assert status == 130
    assert all(part in errors for part in ("before any tuning", "10 steps", "should take about"))
    saved = json.loads((tmp_path / "run/config.json").read_text())["config"]

    monkeypatch.setattr(recipes, "CPU", recipes.CPU._replace(most_steps=99, backbones={}))
    status, out, errors = command(*words)
    assert (status, out.splitlines()[1].split()[0]) == (0, "auto")
    assert "source_only 1/" not in errors
    assert json.loads((tmp_path / "run/config.json").read_text())["config"] == saved
    assert "before any tuning" in (tmp_path / "run/report.html").read_text()
    assert command("export", "--workdir", tmp_path / "run", "--output", tmp_path / "out")[0] == 0

    done = python("-X", "importtime", "launch.py", *words)
    assert (done.returncode, "jaxlib" in done.stderr) == (0, False)
    status, _, errors = command(*words, "--model", saved["model"]["name"], "--steps", 3)
    assert (status, "train.steps: was" in errors) == (2, True)


@pytest.mark.parametrize(
    ("scores", "keys", "kind"),
    [
        ((0.9, 0.7), {}, "prompted"),
        ((0.7, 0.9), {}, "encoder"),
        ((0.7, 0.9), {"prompt.chat": False}, "encoder"),
        ((0.7, 0.9), {"prompt.template": "{text}?"}, "prompted"),
        ((0.7, 0.9), {"sweep.methods": ["auto", "feuda"]}, "prompted"),
        ((0.9, 0.7), {"model.classifier": "head"}, "encoder"),
    ],
)
def test_the_better_backbone_wins_unless_the_config_decides(
    small, monkeypatch, tmp_path, scores, keys, kind
):
    by_name = dict(zip((small["prompted"], small["encoder"]), scores, strict=True))
    monkeypatch.setattr(backbone_choice, "probe", lambda name, *_: by_name[name])
    data = on_files(tmp_path, domain("kitchen", CUES), domain("garden", CUES))
    assert resolve(data | keys).config.model.name == small[kind]


def test_what_the_user_gives_is_kept(settings):
    given = settings | {"model.peft": "lora", "train.balance_classes": False}
    config, _, _, choices, _ = resolve(given)
    assert (config.train.steps, config.model.peft, config.train.balance_classes) == (
        6,
        "lora",
        False,
    )
    assert not choices["values"].keys() & given.keys()
    assert resolve(given | {"method": "feuda"}).choices is None


@pytest.mark.slow
def test_real_backbones_suit_sentiment_topics_and_other_languages(tmp_path):
    kitchen, concerts = (tiny.reviews(name) for name in ("kitchen", "concerts"))
    sentiment = list(zip(kitchen.text, kitchen.label, strict=True))[:80]
    topics = [(text, "k7") for text in kitchen.text[:40]] + [(t, "c2") for t in concerts.text[:40]]
    french = [(f"La poignée chauffe beaucoup trop vite, après {n} minutes.", "") for n in range(9)]
    english = [(text, "") for text in concerts.text[40:]]
    for source, target, weights, kind in (
        (sentiment, english, True, "prompted"),
        (topics, english, True, "encoder"),
        (sentiment, french, False, "multilingual"),
    ):
        keys = on_files(tmp_path, source, target) | {"mesh.max_devices": 1}
        config, *_ = resolve(keys, weights=weights)
        assert config.model.name == recipes.CPU.backbones[kind]


def test_the_python_function_chooses_too(small):
    source, target = domain("kitchen", CUES), [text for text, _ in domain("garden", CUES)]
    keys = {"model.classifier": "head", "mesh.max_devices": 1}
    assert small["encoder"] in repr(jaxuda.adapt(source, target, config=keys))


def test_a_swept_key_is_not_overruled(settings):
    given = {key: value for key, value in settings.items() if key != "train.steps"}
    config, *_ = resolve(given | {"sweep.grid": {"train.epochs": [1, 2]}})
    assert config.train.steps is None
