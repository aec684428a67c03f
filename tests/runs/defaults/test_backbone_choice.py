"""What `adapt` leaves to auto."""

import json

import pytest

import jaxuda
from jaxuda.methods.auto import checks
from jaxuda.runs.defaults import recipes, teacher_choice
from jaxuda.runs.inputs import Inputs
from jaxuda.runs.resolve import adapt_layers, resolve_experiment, user_layers
from tests.support import tiny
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
        patch.setattr(checks, "is_at_chance", interrupt)
        status, _, errors = command(*words)
    assert status == 130
    assert all(
        part in errors for part in ("the texts are English", "10 steps", "should take about")
    )
    saved = json.loads((tmp_path / "run/config.json").read_text())["config"]

    monkeypatch.setattr(recipes, "CPU", recipes.CPU._replace(most_steps=99, backbones={}))
    status, out, errors = command(*words)
    assert (status, out.splitlines()[1].split()[0]) == (0, "auto")
    assert "source_only 1/" not in errors
    assert json.loads((tmp_path / "run/config.json").read_text())["config"] == saved
    assert "the texts are English" in (tmp_path / "run/report.html").read_text()
    assert command("export", "--workdir", tmp_path / "run", "--output", tmp_path / "out")[0] == 0

    status, _, errors = command(*words, "--model", saved["model"]["name"], "--steps", 3)
    assert (status, "train.steps: was" in errors) == (2, True)


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ({}, "encoder"),
        ({"prompt.chat": False}, "encoder"),
        ({"prompt.template": "{text}?"}, "prompted"),
        ({"sweep.methods": ["auto", "feuda"]}, "prompted"),
    ],
)
def test_the_student_is_an_encoder_unless_the_config_needs_a_prompt(small, tmp_path, keys, kind):
    data = on_files(tmp_path, domain("kitchen", CUES), domain("garden", CUES))
    assert resolve(data | keys).config.model.name == small[kind]


def test_a_local_model_gets_no_teacher_that_was_not_asked_for(settings, bert_folder, no_hub):
    assert resolve(settings).config.auto.teachers == ()
    named = resolve(settings | {"auto.teachers": bert_folder})
    assert named.config.auto.teachers == (str(bert_folder),)


def test_a_default_teacher_that_does_not_download_is_left_out_and_the_folder_says_so(
    small, tmp_path, monkeypatch, command
):
    monkeypatch.setattr(teacher_choice, "is_folder", lambda name: False)
    monkeypatch.setitem(recipes.TEACHERS, "encoder", ("./nowhere", small["prompted"]))
    keys = on_files(tmp_path, domain("kitchen", CUES), domain("garden", CUES))
    words = ["adapt", "--source", *keys["data.source"], "--target", keys["data.target"]]
    status, _, errors = command(
        *words, "--workdir", tmp_path / "run", "--config.mesh.max_devices=1"
    )
    assert (status, "left out the teacher ./nowhere" in errors) == (0, True)
    record = json.loads((tmp_path / "run/config.json").read_text())
    assert record["config"]["auto"]["teachers"] == [small["prompted"]]
    assert "left out the teacher ./nowhere" in (tmp_path / "run/report.html").read_text()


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
def test_another_language_gets_other_models(tmp_path):
    kitchen, concerts = (tiny.reviews(name) for name in ("kitchen", "concerts"))
    source = list(zip(kitchen.text, kitchen.label, strict=True))[:80]
    french = [(f"La poignée chauffe beaucoup trop vite, après {n} minutes.", "") for n in range(9)]
    english = [(text, "") for text in concerts.text[40:]]
    for target, kind in ((english, "encoder"), (french, "multilingual")):
        config, *_ = resolve(on_files(tmp_path, source, target), weights=False)
        assert config.model.name == recipes.CPU.backbones[kind]
        assert config.auto.teachers == recipes.TEACHERS[kind]


def test_the_python_function_chooses_too(small):
    source, target = domain("kitchen", CUES), [text for text, _ in domain("garden", CUES)]
    keys = {"model.classifier": "head", "mesh.max_devices": 1}
    assert small["encoder"] in repr(jaxuda.adapt(source, target, config=keys))


def test_a_swept_key_is_not_overruled(settings):
    given = {key: value for key, value in settings.items() if key != "train.steps"}
    config, *_ = resolve(given | {"sweep.grid": {"train.epochs": [1, 2]}})
    assert config.train.steps is None
