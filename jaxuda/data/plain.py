"""The input of a head classifier: the text alone, and its label as a number."""

from collections.abc import Sequence

import numpy as np

from jaxuda.data.examples import LABEL, Examples, Inputs, label_indices
from jaxuda.data.ragged import Ragged
from jaxuda.data.wordpiece import WordPiece


class Plain:
    """It has the methods of `Prompt`, so a method need not know which of the two it has."""

    def __init__(self, tokenizer: WordPiece, labels: Sequence[str], max_length: int) -> None:
        self.tokenizer = tokenizer
        self.labels = tuple(labels)
        self.max_length = max_length

    def inputs(self, texts: Sequence[str]) -> Inputs:
        room, sequences = self.max_length - 2, self.tokenizer.ids(texts)
        wrapped = [[self.tokenizer.start, *ids[:room], self.tokenizer.end] for ids in sequences]
        return Inputs(Ragged.of(wrapped), sum(len(ids) > room for ids in sequences))

    def labelled(self, texts: Sequence[str], labels: Sequence[str]) -> Examples:
        return self.unlabelled(texts).with_values(**{LABEL: label_indices(labels, self.labels)})

    def unlabelled(self, texts: Sequence[str]) -> Examples:
        no_answers = Ragged(np.zeros(0, np.int32), np.zeros(len(texts), np.int64))
        return Examples(self.inputs(texts).tokens, no_answers)
