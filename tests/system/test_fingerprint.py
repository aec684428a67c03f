import contextlib
import dataclasses

import pytest

from jaxuda.config.freeze import freeze
from jaxuda.data.batches.examples import Ragged
from jaxuda.data.batches.sampling import Stream
from jaxuda.data.domains import Domain
from jaxuda.data.text.codecs import PromptCodec
from jaxuda.methods import METHODS
from jaxuda.methods.task import Task
from jaxuda.system import fingerprint as fingerprints_module
from jaxuda.system.fingerprint import fingerprint, identity
from jaxuda.training.stage import Result, supervised_loss
from tests.support import tiny
from tests.support.stages import stage
from tests.support.store import STORED, every_method, fingerprints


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
    prompt = PromptCodec(backbone.tokenizer, ["no", "yes"], "", {}, 64)

    def first_stage(method, source, target, **settings):
        task = Task((source,), target.texts, prompt, backbone.model, freeze(settings))
        return fingerprint(next(METHODS[method].plan(task)))

    assert first_stage("feuda", a, b) == first_stage("feuda", b, a) != first_stage("feuda", a, c)
    logged = {"train.log_every": 3, "mesh.max_devices": 2}
    assert first_stage("source_only", a, b) == first_stage("source_only", a, c, **logged)


def test_a_move_or_a_new_name_changes_no_fingerprint_and_a_new_version_does(backbone, monkeypatch):
    base = dataclasses.replace(stage(backbone), loss=supervised_loss, options=None)
    seen = {fingerprint(base)}
    monkeypatch.setattr(supervised_loss, "__module__", "jaxuda.elsewhere")
    monkeypatch.setattr(supervised_loss, "__qualname__", "another_loss")
    records = Ragged, Stream, type(base), type(base.model), type(base.model.config)
    with contextlib.ExitStack() as undo:
        for record in records:
            undo.callback(setattr, record, "__name__", record.__name__)
            record.__name__ = "Renamed"
        assert fingerprint(base) in seen

    for declared in (supervised_loss, Stream):
        monkeypatch.setattr(declared, "__identity__", name := declared.__identity__)  # For undoing.
        identity(name, version=2)(declared)
        assert fingerprint(base) not in seen
        seen.add(fingerprint(base))


def test_every_part_of_a_built_in_methods_stages_is_declared_once(monkeypatch):
    met, describe = set(), fingerprints_module._describe

    def noting(value):
        if dataclasses.is_dataclass(value) or callable(value):
            met.add(type(value) if dataclasses.is_dataclass(value) else value)
        return describe(value)

    monkeypatch.setattr(fingerprints_module, "_describe", noting)
    monkeypatch.chdir(STORED / "format1")
    for keys in every_method().values():
        fingerprints(keys)
    assert len(met) > 25
    assert len({vars(one)["__identity__"] for one in met}) == len(met)
