"""Packs examples into rows of fixed width, told apart by segment ids."""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from jaxuda.data.examples import Examples

ArrayT = TypeVar("ArrayT")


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


def plan_rows(lengths: Int[np.ndarray, "examples 2"], widths: Widths) -> list[list[int]]:
    """The examples of each row, by first-fit decreasing. Lengths alone decide it."""
    if (lengths > widths).any():
        raise ValueError(f"An example of {lengths.max(axis=0)} tokens does not fit {widths}.")
    rows: list[list[int]] = []
    spaces: list[list[int]] = []
    sizes = lengths.tolist()
    for example in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        inputs, answers = sizes[example]
        for row, space in zip(rows, spaces, strict=True):
            if inputs <= space[0] and answers <= space[1]:
                row.append(example)
                space[0] -= inputs
                space[1] -= answers
                break
        else:
            rows.append([example])
            spaces.append([widths.inputs - inputs, widths.answers - answers])
    return rows


def fill_rows(
    examples: Examples, plan: list[list[int]], widths: Widths, rows: int, slots: int | None = None
) -> Packed[np.ndarray]:
    """The arrays for `plan`, with empty rows up to `rows` and empty examples up to `slots`."""
    inputs, input_segments = np.zeros((2, rows, widths.inputs), np.int32)
    answers, answer_segments = np.zeros((2, rows, widths.answers), np.int32)
    choices = examples.choices
    for row, members in enumerate(plan):
        _lay([examples.inputs[i] for i in members], members, inputs[row], input_segments[row])
        theirs = [i * choices + choice for i in members for choice in range(choices)]
        _lay([examples.answers[i] for i in theirs], theirs, answers[row], answer_segments[row])
    answer_lengths = np.zeros((slots or len(examples), choices), np.int32)
    answer_lengths[: len(examples)] = examples.answers.lengths.reshape(-1, choices)
    spare = len(answer_lengths) - len(examples)
    values = {
        name: np.concatenate([array, np.zeros((spare, *array.shape[1:]), array.dtype)])
        for name, array in examples.values.items()
    }
    return Packed(inputs, input_segments, answers, answer_segments, answer_lengths, values)


def _lay(
    sequences: list[np.ndarray], indices: list[int], tokens: np.ndarray, segments: np.ndarray
) -> None:
    start = 0
    for sequence, index in zip(sequences, indices, strict=True):
        end = start + len(sequence)
        tokens[start:end], segments[start:end] = sequence, index + 1
        start = end
