import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxuda.data.layout import Layout, choose_layout
from jaxuda.data.packing import Widths, plan_rows
from jaxuda.data.sampling import Sampler, Stream
from tests.support import tiny


@given(st.integers(1, 30), st.integers(0, 99), st.integers(1, 3), st.integers(20, 70))
def test_packing_keeps_every_sequence_whole_and_beside_its_answers(count, seed, choices, width):
    examples = tiny.random_examples(count, seed, choices)
    batch = tiny.pack(examples, (width, 16), spare_rows=1)
    for i in range(count):
        rows, places = np.nonzero(batch.input_segments == i + 1)
        assert batch.inputs[rows, places].tolist() == examples.inputs[i].tolist()
        assert (len(set(rows)), np.ptp(places) + 1) == (1, len(places))
        for answer in range(i * choices, (i + 1) * choices):
            own = batch.answer_segments[rows[0]] == answer + 1
            assert batch.answers[rows[0], own].tolist() == examples.answers[answer].tolist()
    assert np.count_nonzero(batch.input_segments) == len(examples.inputs.tokens)
    assert np.count_nonzero(batch.answer_segments) == batch.answer_lengths.sum()


def test_an_example_that_fits_no_row_is_an_error_and_not_cut():
    with pytest.raises(ValueError, match="does not fit"):
        plan_rows(np.array([[9, 1]]), Widths(8, 8))


@pytest.mark.parametrize("batch_size", [8, 50])
def test_one_shape_serves_nearly_every_step_with_little_padding(batch_size):
    stream = Stream(tiny.random_examples(1000, longest=200), batch_size)
    layout, sampler = choose_layout(stream), Sampler(stream, seed=3)
    lengths = [sampler.batch(step).lengths for step in range(200)]
    rows = np.array([layout.rows_for(len(plan_rows(x, layout.widths))) for x in lengths])
    assert np.mean(rows == layout.rows) > 0.95
    assert sum(x[:, 0].sum() for x in lengths) / (rows.sum() * layout.widths.inputs) > 0.85


def test_the_ladder_of_row_counts_is_short():
    ladder = [Layout(Widths(8, 8), 20).rows_for(needed) for needed in range(1, 200)]
    assert all(rows >= needed for needed, rows in enumerate(ladder, start=1))
    assert len(set(ladder)) <= 12
