import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxuda.config.schema import ModelConfig
from jaxuda.data.batches.examples import Examples
from jaxuda.data.batches.packing import Widths, fill_rows
from jaxuda.models.backbone import PRESETS, load_backbone
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny
from tests.support.compare import relative_error


@pytest.fixture(params=["backbone", "gpt2"], ids=["t5", "gpt2"])
def either(request):
    return request.getfixturevalue(request.param)


def trained(backbone):
    return tiny.trained_params(backbone.model, backbone.frozen)


def outputs_and_grads(backbone, batch, key=None):
    def loss(params):
        outputs = backbone.model(backbone.frozen, params, batch, key)
        return -outputs.scores.mean(), outputs

    grads, outputs = jax.jit(jax.grad(loss, has_aux=True))(trained(backbone))
    return outputs.scores, outputs.features, grads


def assert_same(ours, reference):
    for mine, theirs in zip(ours, reference, strict=True):
        assert relative_error(mine, theirs) < 1e-5


def test_packed_equals_unpacked(either):
    examples = tiny.random_examples(9)
    packed = tiny.pack(examples)
    unpacked = fill_rows(examples, [[i] for i in range(9)], Widths(20, 5), 9)
    assert len(packed.inputs) <= 3
    assert_same(outputs_and_grads(either, packed), outputs_and_grads(either, unpacked))


def test_rows_of_padding_change_nothing_even_with_dropout(either):
    examples, key = tiny.random_examples(9), jax.random.key(0)
    plain = outputs_and_grads(either, tiny.pack(examples), key)
    assert_same(outputs_and_grads(either, tiny.pack(examples, spare_rows=5), key), plain)
    assert relative_error(outputs_and_grads(either, tiny.pack(examples))[0], plain[0]) > 1e-3


def test_a_batch_of_nothing_but_padding_is_finite(either):
    empty = jax.tree.map(np.zeros_like, tiny.pack(tiny.random_examples(3)))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(outputs_and_grads(either, empty)))


def test_choices_that_share_an_input_score_as_they_do_alone(either):
    shared = tiny.random_examples(4, choices=3)
    apart = Examples(shared.inputs.take(np.repeat(np.arange(4), 3)), shared.answers)
    together, alone = (outputs_and_grads(either, tiny.pack(e))[0] for e in (shared, apart))
    assert relative_error(together, alone.reshape(4, 3)) < 1e-5


def test_bfloat16_is_about_as_accurate_as_pytorchs_and_trains_in_float32(backbone, tiny_folder):
    import torch

    from benchmarks.speed.peer.models import Peer

    examples = tiny.random_examples(40)
    half = load_backbone(find_pretrained(str(tiny_folder)), ModelConfig(dtype="bfloat16"))
    (scores, _, grads), (exact_scores, _, exact_grads) = (
        outputs_and_grads(one, tiny.pack(examples)) for one in (half, backbone)
    )
    assert {x.dtype.name for x in jax.tree.leaves(half.frozen)} == {"bfloat16"}
    assert {x.dtype.name for x in jax.tree.leaves((scores, grads))} == {"float32"}

    peer = Peer(tiny_folder, trained(backbone), dtype=torch.bfloat16)
    nll = peer.logits_and_nll(examples)[1]
    nll.mean().backward()
    their_scores = -nll.detach().float().numpy()[:, None]
    their_grads = peer.tuning.grads()
    assert relative_error(scores, exact_scores) < 1.5 * relative_error(their_scores, exact_scores)
    assert relative_error(grads, exact_grads) < 1.5 * relative_error(their_grads, exact_grads)


@pytest.mark.slow
def test_a_real_model_matches_its_preset_and_holds_up_in_bfloat16():
    from jaxuda.data.text.codecs import PromptCodec

    full = load_backbone(find_pretrained("google/flan-t5-small"))
    assert full.model.config == PRESETS["google/flan-t5-small"]
    prompt = PromptCodec(full.tokenizer, ["negative", "positive"], "", {}, 64)
    batch = tiny.pack(prompt.unlabelled(list(tiny.reviews("kitchen").text[:16])), (128, 24))
    half = dataclasses.replace(full.model, dtype="bfloat16")
    rounded = jax.tree.map(lambda x: x.astype(jnp.bfloat16), full.frozen)
    ours = jax.jit(half)(rounded, half.init(rounded, 0), batch).scores
    assert (
        relative_error(ours, jax.jit(full.model)(full.frozen, half.init(rounded, 0), batch).scores)
        < 0.05
    )
