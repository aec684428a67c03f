"""The prompt classifier on T5, GPT-2 and the Llama-like decoders, against transformers + peft."""

import itertools

import numpy as np
import pytest

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.text.codecs import PromptCodec
from jaxuda.data.text.masking import masked_texts, next_token_examples
from jaxuda.models.families import gpt2
from jaxuda.models.families.t5 import Attention
from jaxuda.models.positions import _by_distance, position_buckets
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny
from tests.support.parity import assert_answers_match
from tests.support.saved import DECODERS, saved_by_transformers

TEXTS = list(tiny.reviews("kitchen").text)


def random_examples(_):
    return tiny.random_examples(6, longest=160)


def assert_parity(pretrained, make_examples=random_examples, *given, **how):
    assert_answers_match(pretrained, make_examples, *given, **how)


@pytest.mark.parametrize("tuning", ["ia3", "lora", "none"])
@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_tiny_models_as_transformers_saves_them(tmp_path, family, tuning):
    assert_parity(saved_by_transformers(family, tmp_path), tuning=tuning)


def _decoder_cases():
    """The quick ones meet each architecture and each kind of tuning once."""
    ways = {"none": {}, "ia3": {"packed": False}, "lora": {"attention": "xla"}}
    quick = set(zip(DECODERS, ["ia3", "lora", "none", "none"], strict=True))
    for family, tuning in itertools.product(DECODERS, ways):
        marks = () if (family, tuning) in quick else pytest.mark.exhaustive
        yield pytest.param(family, tuning, ways[tuning], marks=marks, id=f"{family}-{tuning}")


@pytest.mark.parametrize(("family", "tuning", "how"), [*_decoder_cases()])
def test_decoders_on_texts_longer_than_their_windows(tmp_path, family, tuning, how):
    assert_parity(saved_by_transformers(family, tmp_path), tuning=tuning, **how)


@pytest.mark.slow
def test_a_llama_with_biases_slowed_rotation_and_a_vocabulary_of_several_parts(tmp_path):
    shape = {"attention_bias": True, "mlp_bias": True, "vocab_size": 33_001}
    shape["rope_parameters"] = {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}
    assert_parity(saved_by_transformers("llama", tmp_path, **shape), tuning="none")


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_the_fused_call(tmp_path, family):
    assert_parity(saved_by_transformers(family, tmp_path), tuning="none", attention="xla")


@pytest.mark.parametrize("kind", [tiny.V1_1, {"feed_forward_proj": "gelu"}], ids=["v1.1", "gelu"])
def test_other_kinds_of_t5(tmp_path, kind):
    assert_parity(saved_by_transformers("t5", tmp_path, **kind))


@pytest.mark.parametrize("tuning", ["ia3", "lora", "none"])
def test_short_answers_attend_without_projecting_their_inputs(tmp_path, monkeypatch, tuning):
    unprojected, calls = Attention._attend_unprojected, []
    monkeypatch.setattr(
        Attention, "_attend_unprojected", lambda *given: calls.append(1) or unprojected(*given)
    )
    pretrained = saved_by_transformers("t5", tmp_path, d_kv=32)
    assert_parity(pretrained, tuning=tuning, widths=(200, 12))
    assert bool(calls) == (tuning != "lora")


def test_a_tiny_model_with_an_output_layer_of_its_own(tiny_folder):
    assert_parity(find_pretrained(str(tiny_folder)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_t5s(name):
    def masked_reviews(backbone):
        texts = [*TEXTS[:4], " ".join(TEXTS[4:13])]
        corpus = masked_texts(texts, backbone.tokenizer, MaskingConfig(), 180)
        return corpus.draw(np.arange(5), np.random.default_rng(0))

    assert_parity(find_pretrained(name), masked_reviews)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "tuning"), [("prompt", "ia3"), ("next token", "none")])
def test_distilgpt2(task, tuning):
    def examples(backbone):
        assert backbone.model.config == gpt2.FAMILY.presets["distilbert/distilgpt2"]
        if task == "next token":
            return next_token_examples(TEXTS[:4], backbone.tokenizer, 64)
        prompt = PromptCodec(backbone.tokenizer, ["bad", "very good"], "", {}, 64)
        return prompt.labelled(TEXTS[:4], ["bad", "very good"] * 2)

    # Its logits lie near -100, so in float32 the oracle's own rounding would be of this size.
    assert_parity(find_pretrained("distilbert/distilgpt2"), examples, tuning, "float64")


@pytest.mark.parametrize("causal", [False, True])
def test_position_buckets_at_every_distance(causal):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    places = torch.arange(600)
    theirs = T5Attention._relative_position_bucket(places - places[:, None], not causal, 32, 128)
    by_distance = position_buckets(np.arange(-599, 601), 32, 128, causal)
    np.testing.assert_array_equal(_by_distance(by_distance[None], 600)[0], theirs)
