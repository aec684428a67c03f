import shutil

import datasets
import numpy as np
import pandas as pd
import pytest

import jaxuda
from jaxuda.models.pretrained.weight_files import load_params, save_params
from tests.support.processes import adapt_flags, python

TEXTS = ["It broke on the second day.", "", "</s> {text} null"]


@pytest.fixture(scope="module")
def adapt(settings):
    return lambda *data, **named: jaxuda.adapt(
        *data, **{"config": settings, "method": "feuda"} | named
    )


@pytest.fixture(scope="module")
def model(adapt, files):
    return adapt(*files)


def test_it_predicts_label_names_and_their_probabilities(model):
    probabilities = model.predict_proba(TEXTS)
    assert model.labels == ["negative", "positive"]
    assert model.predict(TEXTS) == [model.labels[i] for i in probabilities.argmax(axis=1)]
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(3))
    np.testing.assert_array_equal(model.predict_proba(pd.Series(TEXTS)), probabilities)
    assert (model.predict([]), model.predict_proba([]).shape) == ([], (0, 2))
    with pytest.raises(jaxuda.UsageError, match="in a list"):
        model.predict("One bare text. " * 50)


def test_every_form_of_the_data_gives_the_same_model(adapt, model, files):
    source, target = (pd.read_csv(path) for path in files)
    forms = [
        ([source], datasets.Dataset.from_pandas(target)),
        (list(zip(source.text, source.label, strict=True)), list(target.text)),
        (source.to_dict("records"), target.text),
    ]
    for form in forms:
        np.testing.assert_array_equal(adapt(*form).predict_proba(TEXTS), model.predict_proba(TEXTS))


def test_labels_keep_their_names_across_sources_and_are_scored_whole(adapt, settings):
    texts = {"refund": "money back now", "billing refund": "the lid is hot", "billing": "a a a a"}
    rows = [(text, label) for label, text in texts.items()]
    keys = settings | {
        "model.dropout": 0,
        "train.learning_rate": 0.1,
        "train.checkpoint_every": 999,
    }
    keys |= {"prompt.template": "{text}"}
    model = adapt([rows[:2], rows[::-1]], ["x"], method="source_only", steps=200, config=keys)
    assert model.labels == ["billing", "billing refund", "refund"]
    assert model.predict(list(texts.values())) == list(texts)
    assert not {"source", "target"} & model.metrics.keys()


def test_the_share_of_shortened_texts_is_reported(adapt, settings):
    keys = settings | {"data.max_length": 32, "model.dtype": "bfloat16"}
    model = adapt([("good", 1), ("bad", -1)], ["a " * 99, "b"], steps=2, config=keys)
    assert model.metrics["truncated_share"] == {"source": 0, "target": 0.5}
    assert model.labels == ["-1", "1"]


def test_save_and_load_keep_everything_and_overwrite_nothing(model, tmp_path):
    model.save(tmp_path / "saved")
    loaded = jaxuda.load(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert (loaded.labels, loaded.metrics) == (model.labels, model.metrics)
    with pytest.raises(jaxuda.UsageError, match="overwritten"):
        model.save(tmp_path / "saved")


def test_parameters_with_a_part_missing_are_refused(model, tmp_path):
    model.save(tmp_path)
    path = tmp_path / "model" / "params.safetensors"
    save_params(path, {"encoder": load_params(path)["encoder"]})
    with pytest.raises(jaxuda.UsageError, match="is missing or damaged"):
        jaxuda.load(tmp_path)
    description = path.with_name("classifier.json")  # As 0.1.0 wrote it, with no checksum.
    description.write_text(description.read_text().replace("checksums", "other"))
    with pytest.raises(jaxuda.UsageError, match="do not fit"):
        jaxuda.load(tmp_path)


def test_a_backbone_may_move_but_not_change(adapt, model, files, tiny_folder, tmp_path):
    shutil.copytree(tiny_folder, tmp_path / "here")
    adapt(*files, model=tmp_path / "here", workdir=tmp_path / "run")
    there = (tmp_path / "here").rename(tmp_path / "there")
    with pytest.raises(jaxuda.UsageError, match="If it has moved"):
        jaxuda.load(tmp_path / "run")
    found = jaxuda.load(tmp_path / "run", model=there)
    np.testing.assert_array_equal(found.predict_proba(TEXTS), model.predict_proba(TEXTS))
    (there / "config.json").write_text((there / "config.json").read_text().replace("0.1", "0.2"))
    with pytest.raises(jaxuda.UsageError, match="was trained on"):
        jaxuda.load(tmp_path / "run", model=there)


def test_texts_without_labels_are_no_source(adapt):
    with pytest.raises(jaxuda.UsageError, match="needs labels"):
        adapt(["It broke.", "Fine."], ["x"])


@pytest.mark.slow
def test_compiled_steps_are_kept_for_the_next_process(settings, tmp_path):
    flags = adapt_flags(settings | {"method": "source_only"}, tmp_path / "run")
    keep_all = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0", "JAXUDA_CACHE": str(tmp_path)}
    assert python("launch.py", *flags, **keep_all).returncode == 0
    assert list((tmp_path / "xla").glob("*train_step*"))


def test_every_public_name_exists():
    assert all(callable(getattr(jaxuda, name)) for name in jaxuda.__all__)


def test_the_losses_need_no_import_of_their_own():
    done = python("-c", "import jaxuda; print(jaxuda.losses.coral.__name__)")
    assert done.stdout == "coral\n", done.stderr
