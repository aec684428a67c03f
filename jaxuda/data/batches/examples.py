"""Tokenised examples, and the corpora that training draws them from."""

import array
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxuda.system.fingerprint import identity

_TAKEN_AT_ONCE = 2**16


@identity("Ragged")
@dataclass(frozen=True, eq=False)
class Ragged:
    tokens: Int[np.ndarray, "total"]
    lengths: Int[np.ndarray, "sequences"]

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> "Ragged":
        tokens, lengths = array.array("i"), array.array("q")
        for sequence in sequences:
            tokens.extend(sequence)
            lengths.append(len(sequence))
        return cls(np.array(tokens, np.int32), np.array(lengths, np.int64))

    @classmethod
    def join(cls, parts: Iterable["Ragged"]) -> "Ragged":
        return cls(*map(np.concatenate, zip(*((x.tokens, x.lengths) for x in parts), strict=True)))

    @classmethod
    def empty(cls, sequences: int) -> "Ragged":
        return cls(np.zeros(0, np.int32), np.zeros(sequences, np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Int[np.ndarray, "length"]:
        start = self.starts[index]
        return self.tokens[start : start + self.lengths[index]]

    @cached_property
    def starts(self) -> Int[np.ndarray, "sequences"]:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def owners(self) -> Int[np.ndarray, "total"]:
        """The sequence that each token is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Int[np.ndarray, "total"]:
        """Each token's place in its sequence."""
        return np.arange(len(self.tokens)) - np.repeat(self.starts, self.lengths)

    def take(self, indices: Int[np.ndarray, "chosen"]) -> "Ragged":
        if len(indices) > _TAKEN_AT_ONCE:  # The places would be four times the tokens' size.
            starts = range(0, len(indices), _TAKEN_AT_ONCE)
            return Ragged.join(self.take(indices[x : x + _TAKEN_AT_ONCE]) for x in starts)
        lengths = self.lengths[indices]
        places = np.repeat(self.starts[indices] - (np.cumsum(lengths) - lengths), lengths)
        places += np.arange(len(places))
        return Ragged(self.tokens[places], lengths)

    def truncate(self, limit: int) -> "Ragged":
        return Ragged(self.tokens[self.positions < limit], np.minimum(self.lengths, limit))


# Keys of `Examples.values`: an example's class, and the position of a pair's second text.
LABEL, PAIR_START = "label", "pair_start"


class Corpus(Protocol):
    """A frozen dataclass, so that its fields can be fingerprinted."""

    @property
    def texts(self) -> Ragged:
        """The tokens that its inputs are made from."""

    def __len__(self) -> int: ...

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> "Examples":
        """Those examples. `rng` is the only source of chance, such as masks."""

    def longest(self) -> tuple[int, int]:
        """Bounds on the input tokens and the answer tokens of any example drawn."""


@identity("Examples")
@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs, each with the answers to score: the right one in training, all in prediction.

    Example i has the answers from i * choices on. For a head classifier they are empty.
    `values` are arrays with a row for each example. Fixed examples are a `Corpus` as they are.
    """

    inputs: Ragged
    answers: Ragged
    choices: int = 1
    values: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def lengths(self) -> Int[np.ndarray, "examples 2"]:
        """Each example's input tokens and answer tokens."""
        answers = self.answers.lengths.reshape(-1, self.choices).sum(axis=1)
        return np.stack([self.inputs.lengths, answers], axis=1)

    @property
    def texts(self) -> Ragged:
        return self.inputs

    def take(self, indices: Int[np.ndarray, "chosen"]) -> "Examples":
        answers = (indices[:, None] * self.choices + np.arange(self.choices)).ravel()
        values = {name: x[indices] for name, x in self.values.items()}
        return Examples(self.inputs.take(indices), self.answers.take(answers), self.choices, values)

    def with_values(self, **values: np.ndarray) -> "Examples":
        return dataclasses.replace(self, values={**self.values, **values})

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> "Examples":
        return self.take(indices)

    def in_groups(self, size: int) -> "Examples":
        """Each example once for each `size` of its answers. Copies of the last fill its last."""
        groups, each = math.ceil(self.choices / size), np.arange(len(self))
        within = np.minimum(np.arange(groups * size), self.choices - 1)
        answers = self.answers.take((each[:, None] * self.choices + within).ravel())
        return Examples(self.inputs.take(each.repeat(groups)), answers, size)

    def longest(self) -> tuple[int, int]:
        inputs, answers = self.lengths.max(axis=0).tolist()
        return inputs, answers


def concatenate(parts: Sequence[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    values = {name: np.concatenate([x.values[name] for x in parts]) for name in parts[0].values}
    inputs, answers = Ragged.join(x.inputs for x in parts), Ragged.join(x.answers for x in parts)
    return Examples(inputs, answers, parts[0].choices, values)


def label_indices(labels: Sequence[str], classes: Sequence[str]) -> Int[np.ndarray, "examples"]:
    index = {name: i for i, name in enumerate(classes)}
    return np.array([index[label] for label in labels], np.int32)


def mix_of(labels: Int[np.ndarray, "examples"], classes: int) -> Float[np.ndarray, "classes"]:
    """Each class's share."""
    return np.bincount(labels, minlength=classes) / len(labels)
