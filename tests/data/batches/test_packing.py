import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxuda.data.batches.layout import Layout, measure_demand, shared_layout
from jaxuda.data.batches.packing import Widths, fill_batches, fill_rows, plan_rows
from jaxuda.data.batches.sampling import Sampler, Stream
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
    layout, sampler = shared_layout([measure_demand(stream, 1)]), Sampler(stream, seed=3)
    lengths = [sampler.batch(step).lengths for step in range(200)]
    rows = np.array([layout.rows_for(len(plan_rows(x, *layout))) for x in lengths])
    assert np.mean(rows == layout.rows) > 0.95
    assert sum(x[:, 0].sum() for x in lengths) / (rows.sum() * layout.widths.inputs) > 0.85


def test_the_ladder_of_row_counts_is_short():
    ladder = [Layout(Widths(8, 8), 20).rows_for(needed) for needed in range(1, 200)]
    assert all(rows >= needed for needed, rows in enumerate(ladder, start=1))
    assert len(set(ladder)) <= 12


@given(st.integers(0, 999), st.integers(2, 7), st.integers(2, 3), st.integers(0, 12))
def test_the_search_finds_a_plan_whenever_there_is_one(seed, count, rows, slack):
    lengths = np.random.default_rng(seed).integers(1, [40, 9], (count, 2))
    widths = Widths(*np.maximum(lengths.max(0), lengths.sum(0) // rows + [slack, 3]).tolist())

    def holds(plan):
        return all((lengths[list(row)].sum(axis=0) <= widths).all() for row in plan)

    every = map(np.array, itertools.product(range(rows), repeat=count))
    possible = any(holds(np.flatnonzero(one == row) for row in range(rows)) for one in every)
    plan = plan_rows(lengths, widths, rows)
    assert holds(plan)
    assert sorted(itertools.chain(*plan)) == list(range(count))
    assert (len(plan) <= rows) == possible


@given(st.integers(1, 4), st.integers(1, 6), st.integers(0, 99), st.integers(1, 2))
def test_batches_that_are_filled_together_equal_those_filled_alone(count, size, seed, choices):
    examples = tiny.random_examples(count * size, seed, choices)
    examples, widths = examples.with_values(n=np.arange(count * size)), Widths(30, 16)
    each = [examples.take(rows) for rows in np.arange(count * size).reshape(count, size)]
    plans = [plan_rows(one.lengths, widths) for one in each]
    alone = [fill_rows(one, plan, widths, size) for one, plan in zip(each, plans, strict=True)]
    stacked = jax.tree.map(lambda *x: np.stack(x), *alone)
    jax.tree.map(
        np.testing.assert_array_equal, fill_batches(examples, plans, widths, size), stacked
    )


@pytest.mark.parametrize(("batch_size", "multiple"), [(8, 8), (50, 8), (8, 128)])
def test_a_shared_layout_holds_every_step_of_every_stream(batch_size, multiple):
    streams = [Stream(tiny.random_examples(1000, longest=n), batch_size) for n in (190, 200)]
    demands = [measure_demand(stream, 1, multiple) for stream in streams]
    widths, rows = shared_layout(demands)
    assert widths.inputs % multiple == 0
    assert multiple > 8 or demands[1].tokens / (rows * sum(widths)) > 0.85
    for stream in streams:
        batches = Sampler(stream, seed=3).batches(range(300)).lengths.reshape(300, -1, 2)
        assert max(len(plan_rows(lengths, widths, rows)) for lengths in batches) <= rows
