"""A method's own file whose stages use other models than the run's."""

import gc
import json
import weakref

import jax
import numpy as np
import pytest
import torch
import transformers

import jaxuda
from jaxuda.training import sharding
from tests.support.saved import saved_by_transformers

DISTILLING = """
def plan(task):
    large = task.on(task.options.teacher, {{"train.learning_rate": 0.02}})
    [teacher, warm] = yield [large.supervised("teacher"), task.supervised("warm_up")]
    [scored] = yield [large.scoring("scores", teacher)]
    labels = scored.outputs["target"].scores.argmax(axis=1)
    stream = {stream}.stream(task.target_texts, labels)
    [result] = yield [task.supervised("student", stream, start={start})]
    return {returned}

DEFAULTS = {{"teacher": ""}}
"""
SOUND = {"stream": "task", "start": "warm", "returned": "result"}

KEEPING_STATES = """
import numpy as np

DEFAULTS = {"teacher": "", "output": ""}


def plan(task):
    [states] = yield [task.frozen_states("states", task.options.teacher, {"x": task.target_texts})]
    np.save(task.options.output, states.outputs["x"].features)
    [result] = yield [task.supervised("plain")]
    return result
"""


def run(settings, folder, code, **options):
    (folder / "method.py").write_text(code)
    keys = {f"options.{name}": str(value) for name, value in options.items()}
    return jaxuda.run(settings | keys | {"method": folder / "method.py"}, folder / "run")[0]


def test_each_stage_has_its_own_model_and_one_is_in_memory_at_a_time(
    settings, bert_folder, tmp_path, monkeypatch
):
    loaded, load_onto = [], sharding.load_onto

    def watched(*given):
        gc.collect()
        assert not any(leaf() is not None for leaf in loaded)
        backbone = load_onto(*given)
        loaded.extend(map(weakref.ref, jax.tree.leaves(backbone.frozen)))
        return backbone

    monkeypatch.setattr(sharding, "load_onto", watched)
    stages = run(settings, tmp_path, DISTILLING.format(**SOUND), teacher=bert_folder)["stages"]
    models = {stage["name"]: stage.get("model") for stage in stages}
    other = str(bert_folder)
    assert models == {"teacher": other, "warm_up": None, "scores": other, "student": None}

    alone = settings | {"model.name": other, "train.learning_rate": 0.02, "method": "source_only"}
    monkeypatch.undo()
    [same] = jaxuda.run(alone, tmp_path / "alone")[0]["stages"]
    assert (same["fingerprint"], same["losses"]) == (stages[0]["fingerprint"], stages[0]["losses"])


@pytest.mark.parametrize(
    "slip", [{"stream": "large"}, {"start": "teacher"}, {"returned": "teacher"}]
)
def test_one_models_tokens_or_parameters_are_refused_for_another(
    settings, bert_folder, tmp_path, slip
):
    with pytest.raises(jaxuda.UsageError, match="cannot be used with the run's own model"):
        run(settings, tmp_path, DISTILLING.format(**SOUND | slip), teacher=bert_folder)
    assert not (tmp_path / "run/stages").exists()


@pytest.mark.parametrize("family", ["t5", "gpt2", "roberta"])
def test_frozen_states_are_those_of_transformers(settings, tmp_path, family):
    (folder := tmp_path / "teacher").mkdir()
    tokenizer = saved_by_transformers(family, folder).tokenizer()
    (tmp_path / "target.jsonl").write_text(json.dumps({"text": "the pan was good"}))
    keys = settings | {"data.target": tmp_path / "target.jsonl"}
    run(keys, tmp_path, KEEPING_STATES, teacher=folder, output=tmp_path / "states.npy")

    text = "the pan was good"
    asked = text if family == "roberta" else f'"{text}" What is this text about?'
    ids = torch.tensor(
        [[*tokenizer.frame.opening, *tokenizer.ids(asked), *tokenizer.frame.closing]]
    )
    model = transformers.AutoModel.from_pretrained(folder).eval()
    more = {"decoder_input_ids": torch.zeros((1, 1), dtype=int)} if family == "t5" else {}
    with torch.no_grad():
        found = model(ids, output_hidden_states=True, **more)
    layers = (found.encoder_hidden_states if family == "t5" else found.hidden_states)[1:]
    depths = [-(-sixths * len(layers) // 6) for sixths in (3, 4, 5, 6)]
    first = 1 if family == "gpt2" else 0  # A decoder's first state knows nothing of the text.
    expected = [layers[depth - 1][0, first:].mean(axis=0) for depth in depths]
    if family != "roberta":
        scale = model.config.d_model**-0.5 if family == "t5" else 1  # As its output layer reads it.
        expected.append(scale * found.last_hidden_state[0, -1])
    np.testing.assert_allclose(np.load(tmp_path / "states.npy")[0], np.hstack(expected), atol=2e-4)
