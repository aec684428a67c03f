"""What the networks have in common: their layers, adapters and rematerialisation."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxuda.config.schema import ModelConfig
from jaxuda.models.backbone import load_backbone
from jaxuda.models.classifiers import HeadModel, PromptModel, weight_shapes
from jaxuda.models.families import find_family, t5
from jaxuda.models.layer_stack import STACKED
from jaxuda.models.peft import ADAPTER, init_params
from tests.support import tiny, tiny_bert
from tests.support.compare import relative_error
from tests.support.saved import saved_by_transformers

pytestmark = pytest.mark.slow

# One of each network. The last two have layers of two kinds.
NETWORKS = [
    "t5",
    "gpt2",
    "bert",
    *(pytest.param(x, marks=pytest.mark.exhaustive) for x in ("modernbert", "qwen2")),
]
EXAMPLES = tiny_bert.random_examples(7)
BATCH = tiny.pack(EXAMPLES, (64, 0), spare_rows=1)


@pytest.fixture(scope="module", params=NETWORKS)
def pretrained(request, tmp_path_factory):
    return saved_by_transformers(request.param, tmp_path_factory.mktemp(request.param))


def test_each_layers_mean_state_with_adapters_matches_hooks_in_pytorch(pretrained):
    import torch
    import transformers

    backbone, family = load_backbone(pretrained), pretrained.model_type
    model = HeadModel(backbone.model.config, peft="adapter")
    params = tiny.trained_params(model, backbone.frozen)
    ours = jax.jit(model)(backbone.frozen, params, BATCH).layers

    theirs = transformers.AutoModel.from_pretrained(pretrained.folder).eval()
    theirs = theirs.get_encoder() if family == "t5" else theirs
    tensors = {p: torch.tensor(x) for p, x in flatten_dict(params["encoders"]["0"]).items()}
    for path, values in tensors.items():
        name = find_family(family).hugging_face_name(path)
        name = name.removeprefix("encoder.") if family == "t5" else name
        if path[-1] == "scale" and path[0] != "pooler_norm":
            theirs.get_parameter(name).data = values
        elif path[-1] == ADAPTER[0]:
            w = [tensors[(*path[:-1], leaf)] for leaf in ADAPTER]
            theirs.get_submodule(name.removesuffix(".weight")).register_forward_hook(
                lambda _, __, y, w=w: y + torch.relu(y @ w[0] + w[1]) @ w[2] + w[3]
            )
    for i in range(len(EXAMPLES)):
        ids = torch.tensor(EXAMPLES.inputs[i][None], dtype=torch.long)
        states = theirs(ids, output_hidden_states=True).hidden_states[1:]
        first = family in ("gpt2", "qwen2")  # Its first token is not pooled.
        expected = [layer[0, first:].mean(0).detach().numpy() for layer in states]
        assert relative_error([layer[i] for layer in ours], expected) < 1e-4


def test_rematerialising_and_scanning_change_no_gradient_even_with_dropout(pretrained):
    backbone = load_backbone(pretrained)
    model = dataclasses.replace(backbone.model, peft="lora")
    params = tiny.trained_params(model, backbone.frozen)
    batch = BATCH if "bert" in pretrained.model_type else tiny.pack(tiny.random_examples(7))

    def gradient(**how):
        run = dataclasses.replace(model, **how)
        return jax.grad(lambda p: run(backbone.frozen, p, batch, jax.random.key(0)).nll.mean())

    plain = jax.jit(gradient())(params)
    for how in ({"remat": True}, {"remat": True, "scan": True}):
        program = str(jax.make_jaxpr(gradient(**how))(params))
        assert all(word in program for word in how)
        assert relative_error(jax.jit(gradient(**how))(params), plain) < 1e-5


@pytest.mark.parametrize("family", NETWORKS)
def test_scanned_layers_are_stacked_once_and_give_the_same_gradient(tmp_path, family):
    kind = "adapter"  # It also trains the norms, whose scales then replace stacked ones.
    layers = {"t5": "num_layers", "gpt2": "n_layer"}.get(family, "num_hidden_layers")
    pretrained = saved_by_transformers(family, tmp_path, **{layers: 3 + (family == "modernbert")})
    batch = BATCH if "bert" in family else tiny.pack(tiny.random_examples(7))

    def gradient(scan):
        backbone = load_backbone(pretrained, ModelConfig(peft=kind, scan=scan))
        model = dataclasses.replace(backbone.model, peft=kind, scan=scan)
        grad = jax.jit(jax.grad(lambda p, w: model(w, p, batch, jax.random.key(0)).nll.mean()))
        given = tiny.trained_params(model, backbone.frozen), backbone.frozen
        return grad(*given), grad.lower(*given).as_text(), backbone.frozen

    found, program, frozen = gradient(scan=True)
    assert relative_error(found, gradient(scan=False)[0]) < 1e-5
    stacked = [x.shape for path, x in flatten_dict(frozen).items() if STACKED in path]
    matrices = {"x".join(map(str, shape)) for shape in stacked if len(shape) == 3}
    built = re.findall(r"(?:concatenate|dynamic_update_slice).*-> tensor<([\dx]+)xf32>", program)
    assert built
    assert matrices
    assert not matrices & set(built)


@pytest.mark.parametrize("kind", ["ia3", "lora", "none"])
def test_tuning_starts_from_the_pretrained_function(pretrained, kind):
    backbone = load_backbone(pretrained)
    run = jax.jit(backbone.model.activations)
    tuned = run(backbone.frozen, init_params(kind, backbone.frozen), BATCH).vectors
    assert relative_error(tuned, run(backbone.frozen, {}, BATCH).vectors) < 1e-5


@pytest.mark.parametrize(
    ("kind", "count"),
    [("ia3", 104_448), ("adapter", 951_360), ("lora", 36 * 2 * 2 * 768 * 8), ("none", 247_577_856)],
)
def test_the_trainable_counts_of_t5_v1_1_base(kind, count):
    model = PromptModel(t5.FAMILY.presets["google/t5-v1_1-base"], peft=kind)
    params = jax.eval_shape(lambda frozen: model.init(frozen, 0), weight_shapes(model.config))
    assert sum(x.size for x in jax.tree.leaves(params)) == count


def test_adapters_start_small_and_differ_between_seeds():
    wide = {"wo": {"kernel": np.zeros((8, 768))}}
    first, again, other = (init_params("adapter", wide, seed)["wo"] for seed in (0, 0, 1))
    assert first["adapter_down"].shape == (768, 24)
    assert first["adapter_up"].std() == pytest.approx(0.02, rel=0.03)
    assert relative_error(first, again) == 0 < relative_error(first, other)


def test_a_head_on_a_t5_trains_no_decoder(backbone):
    params = HeadModel(backbone.model.config, peft="none").init(backbone.frozen, 0)
    assert set(params["encoders"]["0"]) == {"embed", "encoder"}
