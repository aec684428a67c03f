"""Other views of a text, for methods that ask a model to answer alike on both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.data.domains import Text, from_parts, parts
from jaxuda.errors import UsageError
from jaxuda.system.fingerprint import identity

Augment = Callable[[str, np.random.Generator], str]

_DROPPED = 0.15


def drop_words(text: str, rng: np.random.Generator) -> str:
    """Never all of them."""
    words = text.split()
    kept = rng.random(len(words)) >= _DROPPED
    return " ".join(word for word, keep in zip(words, kept, strict=True) if keep) or text


def augmented(texts: Sequence[Text], augment: Augment, rng: np.random.Generator) -> list[Text]:
    changed = [[augment(part, rng) for part in parts(text)] for text in texts]
    if not all(isinstance(part, str) for text in changed for part in text):
        raise UsageError("augment(text, rng) must return a text.")
    return [*map(from_parts, changed)]


@identity("Variants")
@dataclass(frozen=True, eq=False)
class Variants:
    """A corpus with several copies of each example, of which a draw takes one at random.

    They are made in advance, so that a stage stays a value whatever function changed the texts.
    """

    examples: Examples  # The first copy of each, then the second, and so on.
    copies: int

    @property
    def texts(self) -> Ragged:
        return self.examples.inputs

    def __len__(self) -> int:
        return len(self.examples) // self.copies

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> Examples:
        return self.examples.take(
            indices + len(self) * rng.integers(self.copies, size=len(indices))
        )

    def longest(self) -> tuple[int, int]:
        return self.examples.longest()
