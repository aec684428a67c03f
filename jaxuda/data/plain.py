"""The input of a head classifier: the text or the pair alone, and its label as a number."""

from collections.abc import Sequence

import numpy as np

from jaxuda.data.examples import LABEL, PAIR_START, Examples, Inputs, label_indices
from jaxuda.data.ragged import Ragged
from jaxuda.data.texts import Text, parts, shorten
from jaxuda.data.tokenizer import Tokenizer


class Plain:
    """It has the methods of `Prompt`, so a method need not know which of the two it has.

    A head gives every class's score at no cost, so `scores` changes nothing here.
    """

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], max_length: int) -> None:
        self.tokenizer = tokenizer
        self.labels = tuple(labels)
        self.max_length = max_length

    def inputs(self, texts: Sequence[Text]) -> Inputs:
        tokenizer = self.tokenizer
        columns = [tokenizer.sequences(column) for column in zip(*map(parts, texts), strict=True)]
        room = self.max_length - len(tokenizer.opening + tokenizer.closing) - (len(columns) - 1)
        sequences, truncated = [], 0
        for row in zip(*columns, strict=True):
            lengths, ids = list(map(len, row)), list(tokenizer.opening)
            for part, kept in zip(row, shorten(lengths, room), strict=True):
                ids += [*part[:kept], tokenizer.end]
            sequences.append([*ids[:-1], *tokenizer.closing])
            truncated += sum(lengths) > room
        return Inputs(Ragged.of(sequences), truncated)

    def labelled(
        self, texts: Sequence[Text], labels: Sequence[str], scores: bool = False
    ) -> Examples:
        return self.unlabelled(texts).with_values(**{LABEL: label_indices(labels, self.labels)})

    def unlabelled(self, texts: Sequence[Text], scores: bool = True) -> Examples:
        tokens = self.inputs(texts).tokens
        examples = Examples(tokens, Ragged.empty(len(texts)))
        if not texts or isinstance(texts[0], str):
            return examples
        starts = [np.argmax(tokens[i] == self.tokenizer.end) + 1 for i in range(len(texts))]
        return examples.with_values(**{PAIR_START: np.array(starts, np.int32)})
