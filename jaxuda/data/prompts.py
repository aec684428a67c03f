"""The classification prompt: a template around the text, and an answer for each label."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from jaxuda.data.examples import Examples, Inputs, label_indices
from jaxuda.data.ragged import Ragged
from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError

logger = logging.getLogger(__name__)

_SLOT = "{text}"
_GIVE_WORDS = """Give label words, as in --config.prompt.label_words='{"LABEL": "word"}'."""


class Prompt:
    """C(x, y) of FEUDA's section 4. An empty `template` is written from the label words."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        template: str,
        label_words: Mapping[str, str],
        max_length: int,
    ) -> None:
        if strangers := [label for label in label_words if label not in labels]:
            raise UsageError(
                f"prompt.label_words names {strangers[0]!r}, which is no label of the source. "
                f"Its labels are {list(labels)}."
            )
        self.tokenizer = tokenizer
        self.labels = tuple(labels)
        self.max_length = max_length
        self.label_words = {label: label_words.get(label, label) for label in labels}
        self.answers = self._answers()
        self.template = template or self._default_template()
        if self.template.count(_SLOT) != 1:
            raise UsageError(f"prompt.template must hold {_SLOT} once, but is {self.template!r}.")
        if (own := len(tokenizer.ids(self.template.replace(_SLOT, " "))) + 1) >= max_length:
            raise UsageError(
                f"The prompt {self.template!r} takes {own} tokens, which leaves no room for text "
                f"in data.max_length={max_length}. Raise that, or shorten prompt.template."
            )

    def inputs(self, texts: Sequence[str]) -> Inputs:
        """Each text in the template. Only the text is shortened, from its end."""
        before, after = self.template.split(_SLOT)
        # The whole prompt is tokenised at once, as the model saw prompts in its training.
        encodings = self.tokenizer.encode([before + text + after for text in texts])
        sequences, truncated = [], 0
        for text, encoding in zip(texts, encodings, strict=True):
            ids = [*encoding.ids, self.tokenizer.end]
            if (excess := len(ids) - self.max_length) > 0:
                text_end = len(before) + len(text)
                cut = max(excess, sum(end <= text_end for _, end in encoding.offsets))
                del ids[cut - excess : cut]
                truncated += 1
            sequences.append(ids)
        return Inputs(Ragged.of(sequences), truncated)

    def labelled(self, texts: Sequence[str], labels: Sequence[str]) -> Examples:
        """For training: each text with the answer of its label."""
        chosen = label_indices(labels, self.labels)
        return Examples(self.inputs(texts).tokens, self.answers.take(chosen))

    def unlabelled(self, texts: Sequence[str]) -> Examples:
        """For rank classification: each text with the answer of every label."""
        every = np.tile(np.arange(len(self.labels)), len(texts))
        return Examples(self.inputs(texts).tokens, self.answers.take(every), len(self.labels))

    def _answers(self) -> Ragged:
        owners: dict[tuple[int, ...], str] = {}
        spelt = {label: tuple(self.tokenizer.ids(w)) for label, w in self.label_words.items()}
        if lost := [
            self.label_words[label]
            for label, ids in spelt.items()
            if not ids or self.tokenizer.unknown in ids
        ]:
            raise UsageError(
                f"This model's tokenizer cannot spell the labels {lost}. {_GIVE_WORDS}"
            )
        for label, ids in spelt.items():
            if ids in owners:
                raise UsageError(
                    f"The labels {owners[ids]!r} and {label!r} are the same answer to this "
                    f"model, so it cannot tell them apart. {_GIVE_WORDS}"
                )
            owners[ids] = label
        return Ragged.of([(*ids, self.tokenizer.end) for ids in owners])

    def _default_template(self) -> str:
        *others, last = words = list(self.label_words.values())
        if not any(character.isalpha() for character in "".join(words)):
            logger.warning("Labels that are bare numbers tell the model nothing. %s", _GIVE_WORDS)
        question = f"Which label fits this text: {', '.join(others)} or {last}?"
        if _SLOT in question or len(self.tokenizer.ids(question)) > self.max_length // 2:
            question = "Which label fits this text?"
        return f"{_SLOT} {question}"
