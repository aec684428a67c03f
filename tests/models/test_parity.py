"""T5 and IA3 against transformers + peft."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.masking import masked_texts
from jaxuda.models.backbone import load_backbone
from jaxuda.models.hub import find_pretrained
from jaxuda.models.t5 import position_buckets
from tests.support import tiny
from tests.support.compare import relative_error


def assert_parity(pretrained, make_examples):
    from benchmarks.peer import Peer

    backbone = load_backbone(pretrained)
    model, params, examples = (
        backbone.model,
        tiny.random_ia3(backbone),
        make_examples(backbone),
    )
    batch = tiny.pack(examples, (200, 64), spare_rows=1)
    assert batch.input_segments.max(axis=1).astype(bool).sum() < len(examples)

    def loss(params, frozen):
        logits = model.states_and_logits(frozen, params, batch)[1]
        return -model(frozen, params, batch).scores.mean(), logits

    (value, logits), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(
        params, backbone.frozen
    )

    peer = Peer(pretrained.folder, params)
    their_logits, their_nll = peer.logits_and_nll(examples)
    their_nll.mean().backward()
    for i, length in enumerate(examples.answers.lengths):
        ours = np.asarray(logits)[batch.answer_segments == i + 1]
        assert relative_error(ours, their_logits[i, :length].detach().numpy()) < 1e-4
    assert float(value) == pytest.approx(their_nll.mean().item(), rel=1e-4)
    their_grads = {path: vector.grad.numpy() for path, vector in peer.vectors.items()}
    assert relative_error(flatten_dict(grads), their_grads) < 1e-4


@pytest.mark.parametrize(
    "kind", [{}, tiny.V1_1, {"feed_forward_proj": "gelu"}], ids=["original", "v1.1", "exact-gelu"]
)
def test_tiny_models_as_transformers_saves_them(tmp_path, kind):
    import torch
    import transformers

    torch.manual_seed(0)
    shape = tiny.SHAPE | {"num_layers": 2, "num_decoder_layers": 3} | kind
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**shape))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # Layer norms start as ones.
    model.save_pretrained(tmp_path)
    tiny.write_tokenizer(tmp_path)
    assert_parity(find_pretrained(str(tmp_path)), lambda _: tiny.random_examples(6, longest=160))


def test_a_tiny_model_with_an_output_layer_of_its_own(tiny_folder):
    assert_parity(find_pretrained(str(tiny_folder)), lambda _: tiny.random_examples(6, longest=160))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_checkpoints(name):
    def masked_reviews(backbone):
        texts = list(tiny.reviews("kitchen").text)
        corpus = masked_texts(
            [*texts[:4], " ".join(texts[4:13])], backbone.tokenizer, MaskingConfig(), 180
        )
        return corpus.draw(np.arange(5), np.random.default_rng(0))

    assert_parity(find_pretrained(name), masked_reviews)


@pytest.mark.parametrize("causal", [False, True])
def test_position_buckets_at_every_distance(causal):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    places = torch.arange(600)
    theirs = T5Attention._relative_position_bucket(places - places[:, None], not causal, 32, 128)
    np.testing.assert_array_equal(position_buckets(600, 32, 128, causal), theirs)
