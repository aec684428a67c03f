"""Each method of FEUDA's paper does what it claims, on a shift from kitchens to concerts."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from jaxuda.config.freeze import freeze
from jaxuda.data.batches.sampling import Sampler
from jaxuda.data.domains import Domain
from jaxuda.methods import plan_for
from jaxuda.methods.dann import dann_loss
from jaxuda.methods.task import Task
from jaxuda.models.assembly import build_classifier
from jaxuda.models.classifiers import perceptron
from jaxuda.training.stage import Forward, Result
from jaxuda.training.step import init_state, train_step
from tests.support import naive, tiny
from tests.support.compare import relative_error
from tests.support.tiny_bert import domain

pytestmark = pytest.mark.slow

SOURCE = Domain("", *zip(*domain("kitchen", {"good": "up", "bad": "down"}, 12), strict=True))
TARGET = tuple(text for text, _ in domain("concert", {"loud": "", "quiet": ""}, 12))


def task_for(backbone, method, keys=None):
    plain = dataclasses.replace(backbone.model, config=backbone.model.config.with_dropout(0))
    settings = {"method": method, "data.max_length": 64, "train.batch_size": 12}
    config = freeze(settings | {"train.steps": 60, "train.learning_rate": 0.01} | (keys or {}))
    labels = sorted(set(SOURCE.labels))
    model, codec = build_classifier(dataclasses.replace(backbone, model=plain), config, labels)
    return Task((SOURCE,), TARGET, codec, model, config)


def batch_of(stream, step=0):
    examples = Sampler(stream, 0).batch(step)
    return tiny.pack(examples, examples.lengths.sum(axis=0).tolist())


def batches_of(stage):
    return {name: batch_of(stream) for name, stream in stage.streams.items()}


def descend(stage, frozen):
    """The last parameters and every step's metrics, on one fixed batch."""
    step, batches = (
        jax.jit(functools.partial(train_step, stage.model, stage.loss)),
        batches_of(stage),
    )
    state, history = init_state(stage.first_params(frozen), stage.schedule, stage.options), []
    for _ in range(stage.schedule.steps):
        state, metrics = step(state, frozen, batches, jax.random.key(0))
        history.append(metrics)
    return state.params, history


def loss_at(stage, frozen, progress):
    def loss(params):
        forward = Forward(stage.model, frozen, params, jax.random.key(0))
        return stage.loss(forward, batches_of(stage), stage.options, progress)

    return jax.device_get(jax.jit(loss)(stage.first_params(frozen)))


@pytest.mark.parametrize(
    ("family", "method", "keys"),
    [
        ("backbone", "mmd", {}),
        ("gpt2", "mmd", {"alignment.features": "logits"}),
        ("bert", "mmd", {"alignment.schedule": "two_phase"}),
        ("gpt2", "coral", {}),
        ("backbone", "wasserstein", {}),
        ("bert", "wasserstein", {}),
        ("backbone", "jan", {}),
    ],
)
def test_a_divergence_falls_when_it_is_minimised(request, family, method, keys):
    backbone, keys = request.getfixturevalue(family), keys | {"model.peft": "none"}
    [stage] = next(plan_for(task_for(backbone, method, keys | {"alignment.weight": 100})))
    _, history = descend(stage, backbone.frozen)
    assert history[-1]["divergence"] < history[0]["divergence"] / 3 > 0


def test_mmd_is_summed_over_layers_and_traded_against_classification(tmp_path):
    from jaxuda.models.backbone import load_backbone
    from tests.support.saved import saved_by_transformers

    backbone = load_backbone(saved_by_transformers("t5", tmp_path))
    frozen = backbone.frozen

    def stage_and_outputs(keys):
        [stage] = next(plan_for(task_for(backbone, "mmd", keys)))
        run = functools.partial(jax.jit(stage.model), frozen, stage.first_params(frozen))
        return stage, *(jax.device_get(run(batch)) for batch in batches_of(stage).values())

    stage, source, target = stage_and_outputs({})
    assert len(source.layers) == 2
    mmd = sum(naive.mmd(*p, (0.5, 1, 2)) for p in zip(source.layers, target.layers, strict=True))
    nll, share = source.nll.mean(), np.tanh(5 * 0.1)
    assert loss_at(stage, frozen, 0.1)[0] == pytest.approx(share * nll + (1 - share) * mmd, 1e-4)

    stage, *_ = stage_and_outputs({"alignment.schedule": "fixed", "alignment.weight": 3})
    assert loss_at(stage, frozen, 0.1)[0] == pytest.approx(nll + 3 * mmd, 1e-4)

    stage, source, target = stage_and_outputs({"alignment.features": "logits"})
    _, terms = loss_at(stage, frozen, 0.1)
    assert source.scores.shape == (12, 2)
    expected = naive.mmd(source.scores, target.scores, (0.5, 1, 2))
    assert terms["divergence"] == pytest.approx(expected, abs=1e-4)
    assert terms["classification"] == pytest.approx(nll, 1e-5)


def test_two_phase_mmd_classifies_from_where_aligning_ended(backbone):
    keys = {"alignment.schedule": "two_phase", "alignment.weight": 3}
    plan = plan_for(task_for(backbone, "mmd", keys))
    [first], aligned = next(plan), Result("aligned")
    value, terms = loss_at(first, backbone.frozen, 0.9)
    assert 0 != value == pytest.approx(3 * terms["divergence"])
    [second] = plan.send([aligned])
    assert (second.start, list(second.streams)) == (aligned, ["examples"])


@pytest.mark.parametrize("family", ["backbone", "bert"])
def test_danns_reversed_gradient_has_the_opposite_sign(request, family):
    backbone = request.getfixturevalue(family)
    [stage] = next(plan_for(task_for(backbone, "dann")))
    batches, params = batches_of(stage), stage.first_params(backbone.frozen)
    assert [layer["kernel"].shape for layer in params["extra"].values()] == [(16, 100), (100, 2)]

    def reversed_term(params):
        forward = Forward(stage.model, backbone.frozen, params, jax.random.key(0))
        return dann_loss(forward, batches, 1.0, 0.1)[1]["discrimination"]

    value, terms = loss_at(stage, backbone.frozen, 0.1)
    assert value == pytest.approx(terms["classification"] + terms["discrimination"])

    def plain_term(params):
        vectors = (stage.model(backbone.frozen, params, b).features for b in batches.values())
        logits = (perceptron(params["extra"], side, jax.nn.relu) for side in vectors)
        return -sum(jax.nn.log_softmax(x)[:, side].mean() for side, x in enumerate(logits)) / 2

    ours, plain = (jax.jit(jax.grad(term))(params) for term in (reversed_term, plain_term))
    assert relative_error(ours.pop("extra"), plain.pop("extra")) < 1e-5
    assert relative_error(ours, jax.tree.map(lambda x: -np.tanh(0.5) * x, plain)) < 1e-5


@pytest.mark.parametrize("family", [pytest.param("backbone", marks=pytest.mark.exhaustive), "gpt2"])
def test_the_first_phase_lowers_the_language_loss_on_unseen_target_texts(request, family):
    backbone = request.getfixturevalue(family)
    concerts = {text for text, _ in domain("concert", {"loud": "", "quiet": ""})} - set(TARGET)
    keys = {"train.batch_size": 24, "model.peft": "adapter", "train.learning_rate": 0.03}
    task = task_for(backbone, "feuda", keys)
    [stage] = next(plan_for(task))
    unseen, run = batch_of(task.language(list(concerts))), jax.jit(stage.model)
    control = task.supervised("", task.language(task.source_texts))
    start = stage.first_params(backbone.frozen)
    before, on_source, on_both = (
        run(backbone.frozen, params, unseen).nll.mean()
        for params in (start, *(descend(one, backbone.frozen)[0] for one in (control, stage)))
    )
    assert on_both < min(before, on_source) - 0.1


@pytest.mark.parametrize(
    ("ramp", "share"), [("tanh", np.tanh(1.0)), ("linear", 0.2), ("constant", 0.5)]
)
def test_the_joint_loss_moves_from_language_to_classification(backbone, ramp, share):
    [stage] = next(plan_for(task_for(backbone, "feuda_joint", {"feuda_joint.ramp": ramp})))
    run = functools.partial(
        jax.jit(stage.model), backbone.frozen, stage.first_params(backbone.frozen)
    )
    labelled, language = (float(run(batch).nll.mean()) for batch in batches_of(stage).values())
    expected = share * labelled + (1 - share) * language
    assert loss_at(stage, backbone.frozen, 0.2)[0] == pytest.approx(expected, 1e-5)


def test_task_vectors_add_the_targets_language_and_take_away_the_sources(gpt2):
    plan = plan_for(task_for(gpt2, "task_vectors", {"task_vectors.scale": 0.5}))
    stages = next(plan)
    assert all(stage.start is None for stage in stages)

    def result(stage):
        tokens = set(stage.streams["examples"].corpus.answers.tokens)
        places = [
            set(gpt2.tokenizer.ids(f" {place}")) <= tokens for place in ("kitchen", "concert")
        ]
        value = {(False, False): 1.0, (True, False): 10.0, (False, True): 100.0}[tuple(places)]
        return Result("", read_params=lambda: {"weight": value})

    with pytest.raises(StopIteration) as end:
        plan.send([result(stage) for stage in stages])
    assert end.value.value.params == {"weight": 1 + 0.5 * (100 - 10)}
