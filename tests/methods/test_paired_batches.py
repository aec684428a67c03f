"""At one seed, methods that read the same rows draw the same batches of them."""

import numpy as np
import pytest

import jaxuda
from jaxuda.config.freeze import freeze
from jaxuda.data.batches.sampling import Sampler, salts
from jaxuda.data.domains import Domain
from jaxuda.methods import plan_for
from jaxuda.methods.task import Task
from jaxuda.models.assembly import build_classifier
from tests.support import tiny

ROWS = tiny.reviews("kitchen")[:60]
SOURCE = Domain("", tuple(ROWS.text), tuple(ROWS.label))
TARGET = tuple(tiny.reviews("concerts").text[:60])


def task_for(backbone, keys):
    config = freeze(keys)
    model, codec = build_classifier(backbone, config, sorted(set(SOURCE.labels)))
    return Task((SOURCE,), TARGET, codec, model, config)


def inputs(streams, name):
    sampler = Sampler(streams[name], 5, salts(streams)[name])
    return [sampler.batch(step).inputs.tokens.tolist() for step in range(20)]


@pytest.mark.parametrize("balanced", [False, True])
def test_every_method_draws_source_onlys_rows_and_the_same_target_rows(backbone, balanced):
    # Together, these answers are longer than most inputs.
    words = {"negative": "very " * 20 + "bad", "positive": "very " * 25 + "good"}
    keys = {"train.balance_classes": balanced, "prompt.label_words": words}
    keys["prompt.template"] = "{text}"

    def streams(method, **more):
        [stage] = next(plan_for(task_for(backbone, keys | {"method": method} | more)))
        return stage.streams

    source, target = inputs(streams("source_only"), "examples"), inputs(streams("mmd"), "target")
    for method in ("mmd", "coral", "jan", "dann"):
        assert inputs(streams(method), "source") == source
        assert inputs(streams(method), "target") == target
    assert inputs(streams("feuda_joint"), "source") == source


def test_one_stream_under_two_names_gives_two_batches(backbone):
    streams = dict.fromkeys("ab", task_for(backbone, {}).labelled())
    assert inputs(streams, "a") != inputs(streams, "b")


def test_coral_at_weight_0_gives_source_onlys_model(settings, tmp_path):
    keys = {"sweep.methods": ["source_only", "coral"], "alignment.weight": 0, "model.dropout": 0}
    jaxuda.run(settings | keys | {"train.learning_rate": 0.03}, tmp_path)
    plain, coral = (jaxuda.load(tmp_path / f"{m}-seed0") for m in keys["sweep.methods"])
    np.testing.assert_allclose(coral.predict_proba(TARGET), plain.predict_proba(TARGET), atol=1e-5)
