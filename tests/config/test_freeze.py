import dataclasses

import pytest

from jaxuda.config.freeze import flatten, freeze
from jaxuda.config.layers import override
from jaxuda.config.schema import Config
from jaxuda.errors import UsageError
from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.steps", "100", 100),
        ("train.learning_rate", "3e-4", 3e-4),
        ("train.balance_lengths", "False", False),
        ("model.dropout", "0", 0.0),
        ("model.dropout", "None", None),
        ("sweep.seeds", "0,1", (0, 1)),
        ("sweep.seeds", "(3,)", (3,)),
        ("sweep.methods", "[feuda, source_only]", ("feuda", "source_only")),
        ("sweep.methods", "('feuda',)", ("feuda",)),
        ("prompt.label_words", "{0: 'no', 'a.b': 'yes'}", {"0": "no", "a.b": "yes"}),
        ("prompt.template", "{text}", "{text}"),
        ("data.text_column", "None", "None"),
    ],
)
def test_a_flag_is_read_as_its_keys_type(key, text, value):
    assert flatten(freeze({key: text}))[key] == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.stepz": 1}, "Did you mean 'train.steps'"),
        ({"train": {"stepz": 1}}, "Did you mean 'train.steps'"),
        ({"train.max_length": 64}, "data.max_length"),
        ({"train.lr": 1}, "Did you mean 'train.learning_rate'"),
        ({"bs": 1}, "Did you mean 'train.batch_size'"),
        ({"train.num_train_epochs": 1}, "Did you mean 'train.epochs'"),
        ({"model.max_seq_length": 1}, "Did you mean 'data.max_length'"),
        ({"model.rank": 1}, "Did you mean 'model.lora_rank'"),
        ({"model": "t5-small"}, "model.name"),
        ({"train.steps": "many"}, "train.steps is 'many'"),
        ({"train.steps": 2.5}, "train.steps is 2.5"),
        ({"train.batch_size": 0}, "train.batch_size is 0"),
        ({"train.learning_rate": "nan"}, "train.learning_rate"),
        ({"model.dtype": "float16"}, "'float32', 'bfloat16' or 'auto'"),
        ({"model.dropout": 1}, "model.dropout"),
        ({"sweep.seeds": [0, -1]}, "sweep.seeds"),
        ({"prompt.label_words": "good,bad"}, "prompt.label_words"),
        (None, "ConfigDict or a dict"),
    ],
)
def test_a_mistake_names_its_key(settings, message):
    with pytest.raises(UsageError, match=message):
        freeze(settings)


def test_a_config_survives_its_saved_form():
    config = freeze({"prompt.label_words": {"a.b": "x"}, "sweep.seeds": [1], "model.dropout": 0})
    assert freeze(dataclasses.asdict(config)) == config


def test_epochs_that_come_without_steps_decide_the_length():
    assert freeze({"train.epochs": 5}).train.steps is None
    assert freeze(override(freeze({}), {"train.epochs": 5})).train.steps is None
    assert freeze({"train.epochs": 5, "train.steps": 7}).train.steps == 7


def test_a_separator_is_one_character():
    assert freeze({"data.separator": "tab"}).data.separator == "\t"
    with pytest.raises(UsageError, match=r"data\.separator is 'semicolon'.*one character"):
        freeze({"data.separator": "semicolon"})


def test_one_method_narrows_a_sweep():
    swept = {"sweep.methods": ["feuda", "source_only"]}
    assert freeze(override(swept, {"method": "source_only"})).sweep.methods == ("source_only",)
    assert not freeze(override({}, {"method": "source_only"})).is_sweep


def test_every_key_is_documented():
    page = (ROOT / "docs" / "config.md").read_text()
    assert [key for key in flatten(Config()) if f"`{key}`" not in page] == []
