import pytest

import jaxuda
from tests.support.resolving import with_adapts_defaults


@pytest.mark.parametrize(
    ("keys", "title"),
    [
        ({}, "paper with stored teachers and no medium heads"),
        ({"cepc.teachers": "live"}, "paper with no medium heads"),
        ({"cepc.use_medium": True}, "paper with stored teachers"),
        ({"cepc.recipe": "paper"}, "paper"),
        ({"sweep.grid": {"cepc.recipe": ["paper", "released"]}}, "paper"),
    ],
)
def test_cepcs_title_names_each_departure_from_its_recipe(keys, title):
    assert with_adapts_defaults({"method": "cepc"} | keys).cepc.title == title


def test_cepc_trains_as_in_the_config_that_was_measured():
    ours, measured = (
        with_adapts_defaults({"method": "cepc"}),
        jaxuda.get_config("cepc/incident_cpu"),
    )
    assert ours.model.name == measured.model.name
    for key in ("steps", "batch_size", "learning_rate", "warmup", "balance_classes"):
        assert getattr(ours.train, key) == measured.train[key]


@pytest.mark.parametrize(
    "keys",
    [
        {"model.name": "google-bert/bert-base-uncased"},
        {"model.peft": "lora"},
        {"sweep.grid": {"model.peft": ["none", "ia3"]}},
        {"method": "feuda"},
    ],
)
def test_another_model_keeps_its_usual_rate(keys):
    assert with_adapts_defaults({"method": "cepc"} | keys).train.learning_rate is None


@pytest.mark.parametrize(
    ("keys", "teachers", "medium"),
    [
        ({}, "stored", False),
        ({"cepc.teachers": "live"}, "live", False),
        ({"cepc.use_medium": True}, "stored", True),
        ({"cepc.recipe": "paper"}, "", True),
        ({"sweep.grid": {"cepc.recipe": ["paper", "released"]}}, "", True),
    ],
)
def test_cepc_takes_its_steady_form_unless_a_recipe_is_asked_for(keys, teachers, medium):
    cepc = with_adapts_defaults({"method": "cepc"} | keys).cepc
    assert (cepc.teachers, cepc.use_medium) == (teachers, medium)
