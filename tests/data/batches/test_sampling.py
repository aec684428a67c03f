import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.data.batches.sampling import Sampler, Stream, balance, class_balanced
from jaxuda.data.text.masking import masked_texts
from tests.support import tiny


def numbered(count):
    """Examples of skewed, truncated lengths, each with its number as its answer."""
    lengths = np.random.default_rng(0).geometric(0.03, count).clip(max=128)
    return Examples(Ragged.of([[1] * n for n in lengths]), Ragged.of([[i] for i in range(count)]))


def drawn(stream, steps, seed=0):
    sampler = Sampler(stream, seed)
    return {step: sampler.batch(step).answers.tokens.tolist() for step in steps}


@given(st.integers(1, 40), st.integers(1, 12), st.booleans())
def test_every_example_is_drawn_equally_often(count, batch_size, balanced):
    steps = count * max(1, count // batch_size)  # Whole epochs, and whole windows.
    batches = list(drawn(Stream(numbered(count), batch_size, balanced), range(steps)).values())
    assert {len(batch) for batch in batches} == {batch_size}
    assert np.bincount(np.ravel(batches)).tolist() == [steps * batch_size // count] * count


@given(st.permutations(range(0, 60, 5)))
def test_a_batch_depends_on_seed_and_step_alone(steps):
    stream = Stream(numbered(37), 4)
    assert drawn(stream, steps) == drawn(stream, sorted(steps)) != drawn(stream, steps, seed=1)


@pytest.mark.parametrize("chances", [None, np.full(40, 1 / 40)])
def test_each_epoch_has_an_order_of_its_own(chances):
    batches = drawn(Stream(numbered(40), 4, False, chances), range(50))
    assert len({tuple(batches[step]) for step in range(0, 50, 10)}) == 5


def test_a_batchs_place_in_its_epoch_says_nothing_of_its_longest_text():
    corpus = numbered(800)
    epoch = np.array(list(drawn(Stream(corpus, 2), range(400)).values()))
    longest = corpus.inputs.lengths[epoch].max(axis=1)
    assert abs(np.corrcoef(longest, np.arange(400))[0, 1]) < 0.15  # Three standard errors.


def test_balancing_evens_out_the_totals_and_keeps_the_epoch():
    corpus = numbered(800)
    epochs = [np.array(list(drawn(Stream(corpus, 8, b), range(100)).values())) for b in (0, 1)]
    plain, balanced = (corpus.inputs.lengths[epoch].sum(axis=1) for epoch in epochs)
    assert balanced.std() < plain.std() / 4
    assert sorted(epochs[1].ravel()) == list(range(800))


def test_a_rare_long_text_is_given_the_shortest_company():
    lengths = np.append(np.random.default_rng(0).integers(10, 50, 399), 150)
    totals = lengths[balance(lengths, 50)].sum(axis=1)
    assert totals.max() < 1.05 * totals.mean()


@given(st.lists(st.integers(1, 300), min_size=1, max_size=12), st.integers(1, 6))
def test_balancing_deals_each_example_once(lengths, batches):
    lengths = np.random.default_rng(0).permutation(lengths * batches)
    dealt = balance(lengths, batches)
    assert len(dealt) == batches
    assert sorted(dealt.ravel()) == list(range(len(lengths)))


@pytest.mark.parametrize(("count", "chances"), [(4000, None), (300, np.full(300, 1 / 300))])
def test_drift_is_the_spread_of_the_windows_mean_lengths(count, chances):
    corpus = numbered(count)
    lengths, stream = corpus.inputs.lengths, Stream(corpus, 4, False, chances=chances)
    samplers = [Sampler(stream, seed) for seed in range(200)]
    means = [np.mean(stream.sizes(one.batches(range(one.window)))) for one in samplers]
    # Three standard errors of a deviation that is taken from 200 values.
    assert np.std(means) / lengths.std() == pytest.approx(samplers[0].drift, rel=0.15)


def test_masks_are_fresh_each_time_and_repeatable(tokenizer):
    corpus = masked_texts(["the lid of a pan and it is hot " * 3], tokenizer, MaskingConfig(), 99)
    masks = drawn(Stream(corpus, 1), range(8))
    assert len({tuple(mask) for mask in masks.values()}) == 8
    assert drawn(Stream(corpus, 1), [5]) == {5: masks[5]}


def test_class_balanced_draws_favour_no_class_and_no_row_within_one():
    labels = (np.arange(100) < 10).astype(int)
    stream = Stream(numbered(100), 20, chances=class_balanced(labels))
    counts = np.bincount(np.ravel(list(drawn(stream, range(900)).values())))
    np.testing.assert_allclose(counts, np.where(labels, 900, 100), rtol=0.35)
    assert abs(counts[:10].sum() / counts.sum() - 0.5) < 0.01


def test_a_class_below_the_full_size_is_drawn_in_proportion():
    labels = np.repeat([0, 1, 2], [500, 20, 2])
    shares = np.bincount(labels, weights=class_balanced(labels, full_size=20))
    np.testing.assert_allclose(shares, np.array([1, 1, 0.1]) / 2.1)


def test_masked_batches_have_even_totals_on_both_sides_and_the_same_texts(tokenizer, monkeypatch):
    sentences = list(tiny.reviews("kitchen").text)
    texts = [" ".join(sentences[row : row + 1 + row % 5]) for row in range(160)] * 4
    corpus = masked_texts(texts, tokenizer, MaskingConfig(), 256)
    evened = Sampler(Stream(corpus, 8), 0).batches(range(80)).lengths
    monkeypatch.setattr("jaxuda.data.batches.sampling._even_both_sides", lambda *_: None)
    before = Sampler(Stream(corpus, 8), 0).batches(range(80)).lengths
    assert sorted(evened.tolist()) == sorted(before.tolist())
    ours, theirs = (
        lengths.reshape(80, 8, 2).sum(axis=1).std(axis=0) for lengths in (evened, before)
    )
    assert ours[0] < 0.02 * 8 * evened[:, 0].mean()
    assert ours[1] < theirs[1] / 3
