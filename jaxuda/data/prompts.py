"""The classification prompt: a template around the text, and an answer for each label."""

from collections.abc import Mapping, Sequence

import numpy as np
import tokenizers

from jaxuda.config.templates import Template, escape
from jaxuda.data.examples import LABEL, Examples, Inputs, label_indices
from jaxuda.data.ragged import Ragged
from jaxuda.data.texts import Text, parts, shorten
from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError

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
        pairs: bool = False,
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
        # A final space belongs to the answer's first token.
        self.template = (template or self._default_template(pairs)).rstrip(" ")
        self._template = Template(self.template)
        self.pieces = self._template.pieces
        self.answers = self._answers()
        self._room = max_length - len(tokenizer.opening + tokenizer.closing)
        bare, _ = self._template.fill([" "] * len(self._template.names))
        if (own := len(tokenizer.ids(bare))) >= self._room:
            raise UsageError(
                f"The prompt {self.template!r} takes {own} tokens, which leaves no room for text "
                f"in data.max_length={max_length}. Raise that, or shorten prompt.template."
            )

    @property
    def warnings(self) -> list[str]:
        if any(character.isalpha() for character in "".join(self.label_words.values())):
            return []
        return [
            f"Labels that are bare numbers tell the model nothing. {_GIVE_WORDS} Or use a head: "
            "--method source_only --config.model.classifier=head."
        ]

    def inputs(self, texts: Sequence[Text]) -> Inputs:
        """Each text in the template. Only the text is shortened, from its end."""
        filled = [self._template.fill(parts(text)) for text in texts]
        # The whole prompt is tokenised at once, as the model saw prompts in its training.
        encodings = self.tokenizer.encode([whole for whole, _ in filled])
        sequences, truncated = [], 0
        for (_, spans), encoding in zip(filled, encodings, strict=True):
            too_long = len(encoding) > self._room
            ids = _cut(encoding, spans, self._room) if too_long else encoding.ids
            sequences.append([*self.tokenizer.opening, *ids, *self.tokenizer.closing])
            truncated += too_long
        return Inputs(Ragged.of(sequences), truncated)

    def labelled(
        self, texts: Sequence[Text], labels: Sequence[str], scores: bool = False
    ) -> Examples:
        """Each text with the answer of its label or, to get every class's score, with all."""
        chosen = label_indices(labels, self.labels)
        if scores:
            return self.unlabelled(texts).with_values(**{LABEL: chosen})
        return Examples(self.inputs(texts).tokens, self.answers.take(chosen))

    def unlabelled(self, texts: Sequence[Text], scores: bool = True) -> Examples:
        """Each text with the answer of every label or, if only its features count, with none."""
        if not scores:
            return Examples(self.inputs(texts).tokens, Ragged.empty(len(texts)))
        every = np.tile(np.arange(len(self.labels)), len(texts))
        return Examples(self.inputs(texts).tokens, self.answers.take(every), len(self.labels))

    def _answers(self) -> Ragged:
        owners: dict[tuple[int, ...], str] = {}
        # To GPT-2, a word after a space is another token than the word alone.
        space = "" if self.template[-1].isspace() else " "
        spelt = {
            label: tuple(self.tokenizer.ids(space + word.strip())) if word.strip() else ()
            for label, word in self.label_words.items()
        }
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

    def _default_template(self, pairs: bool) -> str:
        *others, last = list(self.label_words.values())
        slots, noun = ("First: {text} Second: {pair}", "pair") if pairs else ("{text}", "text")
        question = f"Which label fits this {noun}: {', '.join(others)} or {last}?"
        if len(self.tokenizer.ids(question)) > self.max_length // 2:
            question = f"Which label fits this {noun}?"
        return f"{slots} {escape(question)}"


def _cut(encoding: tokenizers.Encoding, spans: list[tuple[int, int]], room: int) -> list[int]:
    """The ids, less the last tokens of the longest of the texts that lie at `spans`."""
    ends = np.array(encoding.offsets)[:, 1]
    inside = [np.flatnonzero((start < ends) & (ends <= end)) for start, end in spans]
    lengths = [len(places) for places in inside]
    kept = shorten(lengths, room - (len(ends) - sum(lengths)))
    dropped = np.concatenate([places[count:] for places, count in zip(inside, kept, strict=True)])
    # Tokens that straddle a text's edge can leave it a little too long still.
    return np.delete(encoding.ids, dropped)[-room:].tolist()
