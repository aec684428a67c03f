"""Packs examples into rows of fixed width, told apart by segment ids."""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from jaxuda.data.batches.examples import Examples, Ragged

ArrayT = TypeVar("ArrayT")
Plan = list[list[int]]  # The examples of each row.

_SEARCHED = 1500  # Partial plans. That is all of them for 8 examples in 3 rows.


class Widths(NamedTuple):
    """The tokens of one row. An example's answers lie in the same row as its input."""

    inputs: int
    answers: int


class Packed(NamedTuple, Generic[ArrayT]):
    """One batch. Segment ids count from 1 through the batch, and 0 is padding."""

    inputs: ArrayT  # [rows, widths.inputs]
    input_segments: ArrayT  # The example that each input token is in.
    answers: ArrayT  # [rows, widths.answers]
    answer_segments: ArrayT  # The answer that each answer token is in.
    answer_lengths: ArrayT  # [examples, choices]; it has no rows, so no device splits it.
    values: Any  # Arrays with a row for each example, by name. Not split either.

    @property
    def examples(self) -> int:
        return self.answer_lengths.shape[-2]  # type: ignore[attr-defined]

    @property
    def answer_owners(self) -> ArrayT:
        """The example that each answer token is for."""
        choices = self.answer_lengths.shape[-1]  # type: ignore[attr-defined]
        return (self.answer_segments + choices - 1) // choices


def plan_rows(lengths: Int[np.ndarray, "examples 2"], widths: Widths, wanted: int = 0) -> Plan:
    """By first-fit decreasing or, if that takes more than `wanted` rows, by a short search.

    Lengths alone decide it.
    """
    if (lengths > widths).any():
        raise ValueError(f"An example of {lengths.max(axis=0)} tokens does not fit {widths}.")
    rows: list[list[int]] = []
    spaces: list[list[int]] = []
    sizes = lengths.tolist()
    order = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)
    index, last = 0, None
    for example in order:
        inputs, answers = size = sizes[example]
        # The rows that an equal example has just passed over have no room for this one either.
        first, last = index if size == last else 0, size
        for index in range(first, len(rows)):
            space = spaces[index]
            if inputs <= space[0] and answers <= space[1]:
                rows[index].append(example)
                space[0] -= inputs
                space[1] -= answers
                break
        else:
            index = len(rows)
            rows.append([example])
            spaces.append([widths.inputs - inputs, widths.answers - answers])
    if 0 < wanted < len(rows) and len(sizes) <= _SEARCHED // 10:
        return _search(sizes, order, widths, wanted) or rows
    return rows


def _search(sizes: list[list[int]], order: list[int], widths: Widths, count: int) -> Plan | None:
    """Depth first, from the longest example. It gives up on rows that can no longer be filled."""
    rows: Plan = [[] for _ in range(count)]
    inputs, answers = [widths.inputs] * count, [widths.answers] * count
    shortest, budget = sizes[order[-1]][0], _SEARCHED

    def place(rank: int, spare: int) -> bool:
        nonlocal budget
        if rank == len(order):
            return True
        budget -= 1
        (length, answer), tried = sizes[order[rank]], set()
        for row in range(count):
            space = inputs[row], answers[row]
            if length > space[0] or answer > space[1] or space in tried or budget < 0:
                continue
            tried.add(space)
            wasted = left if (left := space[0] - length) < shortest else 0
            if wasted <= spare:
                inputs[row], answers[row] = left, space[1] - answer
                if place(rank + 1, spare - wasted):
                    rows[row].insert(0, order[rank])
                    return True
                inputs[row], answers[row] = space
        return False

    return rows if place(0, count * widths.inputs - sum(size[0] for size in sizes)) else None


def fill_rows(
    examples: Examples, plan: Plan, widths: Widths, rows: int, slots: int | None = None
) -> Packed[np.ndarray]:
    """The arrays for `plan`, with empty rows up to `rows` and empty examples up to `slots`."""
    batch = fill_batches(examples, [plan], widths, rows)

    def padded(array: np.ndarray) -> np.ndarray:
        spare = (slots or len(examples)) - len(examples)
        return np.concatenate([array[0], np.zeros((spare, *array.shape[2:]), array.dtype)])

    each = {name: padded(array) for name, array in batch.values.items()}
    return Packed._make([*(array[0] for array in batch[:4]), padded(batch.answer_lengths), each])


def fill_batches(
    examples: Examples, plans: Sequence[Plan], widths: Widths, rows: int
) -> Packed[np.ndarray]:
    """Batches of equal size along a leading axis. `examples` has them one after the other."""
    size, choices = len(examples) // len(plans), examples.choices
    placed = [
        (batch * size + example, batch * rows + row)
        for batch, plan in enumerate(plans)
        for row, members in enumerate(plan)
        for example in members
    ]
    chosen, row = np.array(placed, np.int64).reshape(-1, 2).T
    theirs = (chosen[:, None] * choices + np.arange(choices)).ravel()
    leading = len(plans), rows
    return Packed(
        *_lay(examples.inputs.take(chosen), chosen % size, row, (*leading, widths.inputs)),
        *_lay(
            examples.answers.take(theirs),
            theirs % (size * choices),
            row.repeat(choices),
            (*leading, widths.answers),
        ),
        examples.answers.lengths.astype(np.int32).reshape(len(plans), size, choices),
        {name: x.reshape(len(plans), size, *x.shape[1:]) for name, x in examples.values.items()},
    )


def _lay(
    sequences: Ragged, numbers: np.ndarray, rows: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Tokens and segment ids. The sequences come row by row, in their order within each."""
    tokens, segments = np.zeros((2, math.prod(shape)), np.int32)
    row_starts = sequences.starts[np.searchsorted(rows, rows)]
    places = np.repeat(rows * shape[-1] - row_starts, sequences.lengths)
    places += np.arange(len(places))
    tokens[places], segments[places] = sequences.tokens, np.repeat(numbers + 1, sequences.lengths)
    return tokens.reshape(shape), segments.reshape(shape)
