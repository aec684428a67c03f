import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxuda.data.text.masked_tokens import masked_tokens
from jaxuda.data.text.word_ranking import Ranking
from tests.support.tiny_bert import PIECES, WORDS

TEXTS = st.lists(st.lists(st.sampled_from([*WORDS, "[SEP]", "odd"]), min_size=1), min_size=1)


@given(TEXTS, st.floats(0.01, 1), st.integers(8, 40), st.integers(0, 99))
def test_the_answers_put_back_into_their_marks_give_the_texts(bert, words, rate, most, seed):
    texts, tokenizer = [*map(" ".join, words)], bert.tokenizer
    corpus = masked_tokens(texts, tokenizer, rate, most, Ranking())
    drawn = corpus.draw(np.arange(len(texts)), np.random.default_rng(seed))
    assert (drawn.lengths <= corpus.longest()).all()
    for i, ids in enumerate(tokenizer.sequences(texts)):
        row, ids = drawn.inputs[i].copy(), ids[: most - 2]
        assert (row < 0).sum() == max(1, np.floor(rate * len(ids) + 0.5))
        row[row < 0] = drawn.answers[i]
        assert row.tolist() == [*tokenizer.opening, *ids, *tokenizer.closing]


def test_four_in_five_are_blanked_and_one_in_ten_is_another_ordinary_token(bert):
    corpus = masked_tokens(["good " * 100], bert.tokenizer, 0.5, 128, Ranking())
    inputs = corpus.draw(np.zeros(200, int), np.random.default_rng(0)).inputs.tokens
    shares = np.bincount(~inputs[inputs < 0]) / 10_000
    assert shares[[PIECES.index("[MASK]"), PIECES.index("good")]] == pytest.approx([0.8, 0.1], 0.1)
    assert not shares[:4].any()


def test_a_ranked_word_is_masked_in_all_its_pieces(bert):
    ranks = Ranking({"odd": -1.0}, np.inf)
    corpus = masked_tokens(["the Odd garden was loud"], bert.tokenizer, 0.9, 16, ranks)
    answers = corpus.draw(np.zeros(1, int), np.random.default_rng(0)).answers
    assert [PIECES[token] for token in answers[0]] == ["o", "##d", "##d"]
