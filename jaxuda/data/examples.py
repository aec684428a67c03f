"""Tokenised examples, and the corpora that training draws them from."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Int

from jaxuda.data.ragged import Ragged


class Corpus(Protocol):
    """A frozen dataclass, so that its fields can be fingerprinted."""

    def __len__(self) -> int: ...

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> "Examples":
        """Those examples. `rng` is the only source of chance, such as masks."""

    def longest(self) -> tuple[int, int]:
        """Bounds on the input tokens and the answer tokens of any example drawn."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs, each with the answers to score: the right one in training, all in prediction.

    Example i has the answers from i * choices on. Fixed examples are a `Corpus` as they are.
    """

    inputs: Ragged
    answers: Ragged
    choices: int = 1

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def lengths(self) -> Int[np.ndarray, "examples 2"]:
        """Each example's input tokens and answer tokens."""
        answers = self.answers.lengths.reshape(-1, self.choices).sum(axis=1)
        return np.stack([self.inputs.lengths, answers], axis=1)

    def take(self, indices: Int[np.ndarray, "chosen"]) -> "Examples":
        answers = (indices[:, None] * self.choices + np.arange(self.choices)).ravel()
        return Examples(self.inputs.take(indices), self.answers.take(answers), self.choices)

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> "Examples":
        return self.take(indices)

    def longest(self) -> tuple[int, int]:
        inputs, answers = self.lengths.max(axis=0).tolist()
        return inputs, answers
