"""Each encoder against transformers + peft, as a classifier and as a masked language model."""

import itertools

import numpy as np
import pytest

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.data.text.codecs import HeadCodec
from jaxuda.data.text.masked_tokens import masked_tokens
from jaxuda.data.text.word_ranking import Ranking
from tests.support import tiny
from tests.support.parity import assert_classes_match, assert_masked_tokens_match
from tests.support.saved import ENCODERS, saved_by_transformers

TEXTS = [*tiny.reviews("concerts").text[:6], "Café WÖRDS, 東京 #tag"]


def random_examples(*lengths):
    """With no token below 5, since RoBERTa's positions would skip its padding token."""
    rng = np.random.default_rng(0)
    inputs = Ragged.of([rng.integers(5, 69, length) for length in lengths])
    labels = rng.integers(0, 3, len(lengths)).astype(np.int32)
    return Examples(inputs, Ragged.empty(len(lengths)), values={"label": labels})


def _cases():
    """The quick ones meet each architecture once, and each kind of tuning twice."""
    ways = {"none": {}, "ia3": {"packed": False}, "lora": {"attention": "xla"}}
    quick = set(zip(ENCODERS, ["none", "ia3", "lora", "ia3", "lora", "none"], strict=True))
    for family, tuning in itertools.product(ENCODERS, ways):
        marks = () if (family, tuning) in quick else pytest.mark.exhaustive
        yield pytest.param(family, tuning, ways[tuning], marks=marks, id=f"{family}-{tuning}")


@pytest.mark.parametrize(("family", "tuning", "how"), [*_cases()])
def test_classifying_texts_longer_than_a_window(tmp_path, family, tuning, how):
    examples = random_examples(2, 41, 9, 19, 33, 5, 12)
    assert_classes_match(saved_by_transformers(family, tmp_path), examples, tuning, 61, **how)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lengths", "width", "shape"),
    [
        ((2048, 700, 1300), 2048, {"local_attention": 128, "max_position_embeddings": 2048}),
        ((11, 6, 3), 20, {"norm_bias": True, "attention_bias": True, "classifier_pooling": "cls"}),
    ],
    ids=["2,048 tokens", "rows too narrow for bands, and biases"],
)
def test_other_modernberts(tmp_path, lengths, width, shape):
    pretrained = saved_by_transformers("modernbert", tmp_path, **shape)
    assert_classes_match(pretrained, random_examples(*lengths), "lora", width)


@pytest.mark.parametrize(
    "family",
    [pytest.param(x, marks=() if x == "roberta" else pytest.mark.slow) for x in ENCODERS],
)
def test_masked_language_modelling(tmp_path, family):
    pretrained = saved_by_transformers(family, tmp_path)
    corpus = masked_tokens(TEXTS, pretrained.tokenizer(), 0.2, 40, Ranking())
    assert_masked_tokens_match(pretrained, corpus, "lora" if family == "modernbert" else "none")


@pytest.mark.parametrize("family", ENCODERS)
def test_texts_and_pairs_get_the_tokens_of_transformers(tmp_path, family):
    import transformers

    codec = HeadCodec(saved_by_transformers(family, tmp_path).tokenizer(), "ab", 14)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for texts in (TEXTS, [("good", "the garden was"), ("was " * 20, "bad"), ("a", "b " * 20)]):
        ours, expected = codec.inputs(texts).tokens, theirs(texts, truncation=True, max_length=14)
        assert [ours[i].tolist() for i in range(len(texts))] == expected.input_ids
