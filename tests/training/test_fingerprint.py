import dataclasses

import pytest

from jaxuda.config.checking import freeze
from jaxuda.data.domains import Domain
from jaxuda.data.prompts import Prompt
from jaxuda.data.sampling import Stream
from jaxuda.methods import METHODS
from jaxuda.methods.source_only import supervised_loss
from jaxuda.methods.task import Task
from jaxuda.training.fingerprint import fingerprint
from jaxuda.training.stage import Result
from tests.support import tiny
from tests.support.stages import stage


def test_whatever_decides_a_result_changes_the_fingerprint(backbone):
    base = stage(backbone)
    other_data = {"examples": Stream(tiny.random_examples(60, seed=1, longest=120), 11)}
    variants = [
        base,
        stage(backbone, seed=1),
        stage(backbone, rate=0.02),
        stage(backbone, weight=2.0),
        stage(backbone, start=Result("parent")),
        dataclasses.replace(base, loss=supervised_loss),
        dataclasses.replace(base, streams=other_data),
        dataclasses.replace(base, model=dataclasses.replace(base.model, dtype="bfloat16")),
    ]
    assert len({fingerprint(variant) for variant in variants}) == len(variants)
    assert fingerprint(base) == fingerprint(stage(backbone, name="another name"))


def test_a_closure_is_refused(backbone):
    with pytest.raises(TypeError, match="module-level"):
        fingerprint(dataclasses.replace(stage(backbone), loss=lambda *_: 0))


def test_stages_are_shared_across_targets_and_directions(backbone):
    a, b, c = (Domain(n, (f"{n} pan", f"{n} lid"), ("no", "yes")) for n in "abc")
    prompt = Prompt(backbone.tokenizer, ["no", "yes"], "", {}, 64)

    def first_stage(method, source, target, **settings):
        task = Task((source,), target.texts, prompt, backbone.model, freeze(settings))
        return fingerprint(next(METHODS[method].plan(task)))

    assert first_stage("feuda", a, b) == first_stage("feuda", b, a) != first_stage("feuda", a, c)
    logged = {"train.log_every": 3, "mesh.max_devices": 2}
    assert first_stage("source_only", a, b) == first_stage("source_only", a, c, **logged)
