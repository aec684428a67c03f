"""Texts and labels to a classifier's examples: within a prompt, or alone for a head."""

import abc
import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxuda.config.templates import Template, escape
from jaxuda.data.batches.examples import LABEL, PAIR_START, Examples, Ragged, label_indices
from jaxuda.data.domains import Text, in_reading_order, parts, shorten
from jaxuda.data.text.frames import Frame
from jaxuda.data.text.tokenizer import Tokenizer, in_batches
from jaxuda.errors import UsageError

_GIVE_WORDS = """Give label words, as in --config.prompt.label_words='{"LABEL": "word"}'."""
_QUESTION = '"{text}" What is this text about?'
_QUESTION_OF_A_PAIR = '"{text}" "{pair}" What does the first text imply about the second?'


class Inputs(NamedTuple):
    """Texts as a model reads them."""

    tokens: Ragged
    # Of each text itself: whether it was truncated, its tokens, and the unknown ones among them.
    counts: Int[np.ndarray, "texts 3"]


class Codec(abc.ABC):
    """Turns a task's texts and labels into examples, so a method need not know its classifier."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        max_length: int,
        frame: Frame | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.frame = frame or tokenizer.frame
        self.labels = tuple(labels)
        self.max_length = max_length
        self._room = max_length - len(self.frame.opening + self.frame.closing)
        self._rows: dict[Text, int] = {}
        self._kept = Inputs(Ragged.empty(0), np.zeros((0, 3), np.int32))

    def keep(self, texts: Iterable[Text]) -> None:
        """Tokenises these texts now, for every stage and score that will need them."""
        if not (new := [text for text in dict.fromkeys(texts) if text not in self._rows]):
            return
        (tokens, counts), more = self._kept, self._tokenise(new)
        self._kept = Inputs(Ragged.join([tokens, more.tokens]), np.vstack([counts, more.counts]))
        # Last, so that another thread never finds a row before its tokens.
        self._rows |= {text: row for row, text in enumerate(new, start=len(self._rows))}

    def inputs(self, texts: Sequence[Text]) -> Inputs:
        if not all(text in self._rows for text in texts):
            return self._tokenise(texts)
        rows = np.array([self._rows[text] for text in texts], np.int64)
        return Inputs(self._kept.tokens.take(rows), self._kept.counts[rows])

    def _tokenise(self, texts: Sequence[Text]) -> Inputs:
        tokenizer, frame, counts = self.tokenizer, self.frame, array.array("i")

        def sequences() -> Iterator[list[int]]:
            for ids, own, truncated in chain.from_iterable(map(self._encode, in_batches(texts))):
                counts.extend((truncated, len(own), own.count(tokenizer.unknown)))
                # Some models have no opening token, and an input needs one token at least.
                yield [*frame.opening, *ids, *frame.closing] or [tokenizer.end]

        tokens = Ragged.of(sequences())
        return Inputs(tokens, np.array(counts, np.int32).reshape(-1, 3))

    @abc.abstractmethod
    def _encode(self, texts: Sequence[Text]) -> Iterator[tuple[list[int], list[int], bool]]:
        """Each input's ids, those of its whole text alone, and whether that was truncated."""

    @abc.abstractmethod
    def labelled(
        self, texts: Sequence[Text], labels: Sequence[str], scores: bool = False
    ) -> Examples:
        """For training. With `scores`, the model scores the wrong labels too."""

    @abc.abstractmethod
    def unlabelled(
        self, texts: Sequence[Text], scores: bool = True, tokens: Ragged | None = None
    ) -> Examples:
        """Without `scores`, the model need give only features. `tokens` may be at hand."""


class PromptCodec(Codec):
    """C(x, y) of FEUDA's section 4. An empty `template` is written from the label words."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        labels: Sequence[str],
        template: str,
        label_words: Mapping[str, str],
        max_length: int,
        pairs: bool = False,
        frame: Frame | None = None,
    ) -> None:
        if strangers := [label for label in label_words if label not in labels]:
            raise UsageError(
                f"prompt.label_words names {strangers[0]!r}, which is no label of the source. "
                f"Its labels are {in_reading_order(labels)[:50]}."
            )
        super().__init__(tokenizer, labels, max_length, frame)
        self.label_words = {label: label_words.get(label, label) for label in labels}
        # A final space belongs to the answer's first token.
        self.template = (template or self._default_template(pairs)).rstrip(" ")
        self._template = Template(self.template)
        self._template.wrap(self.frame.before, self.frame.after)
        self.pieces = self._template.pieces
        self.answers = self._answers()
        bare, _ = self._template.fill([" "] * len(self._template.names))
        if (own := len(tokenizer.ids(bare))) >= self._room:
            own += len(self.frame.opening + self.frame.closing)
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

    def _encode(self, texts: Sequence[Text]) -> Iterator[tuple[list[int], list[int], bool]]:
        """Each text in the template. Only the text is shortened, from its end."""
        filled = [self._template.fill(parts(text)) for text in texts]
        # The whole prompt is tokenised at once, as the model saw prompts in its training.
        encodings = self.tokenizer.encode([whole for whole, _ in filled])
        for (_, spans), encoding in zip(filled, encodings, strict=True):
            ids, ends = encoding.ids, [end for _, end in encoding.offsets]
            inside = [range(bisect_right(ends, a), bisect_right(ends, b)) for a, b in spans]
            own = [token for places in inside for token in ids[places.start : places.stop]]
            too_long = len(ids) > self._room
            yield _cut(ids, inside, self._room) if too_long else ids, own, too_long

    def labelled(
        self, texts: Sequence[Text], labels: Sequence[str], scores: bool = False
    ) -> Examples:
        chosen = label_indices(labels, self.labels)
        if scores:
            return self.unlabelled(texts).with_values(**{LABEL: chosen})
        return Examples(self.inputs(texts).tokens, self.answers.take(chosen))

    def unlabelled(
        self, texts: Sequence[Text], scores: bool = True, tokens: Ragged | None = None
    ) -> Examples:
        tokens = tokens or self.inputs(texts).tokens
        if not scores:
            return Examples(tokens, Ragged.empty(len(texts)))
        every = (np.tile(x, len(texts)) for x in (self.answers.tokens, self.answers.lengths))
        return Examples(tokens, Ragged(*every), len(self.labels))

    def _answers(self) -> Ragged:
        owners: dict[tuple[int, ...], str] = {}
        spelt = {
            label: self._spell(word.strip()) if word.strip() else ()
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
        end = (self.frame.reply or self.tokenizer).end
        return Ragged.of([(*ids, end) for ids in owners])

    def _spell(self, word: str) -> tuple[int, ...]:
        """A word after a space is another token than the word alone."""
        if not (reply := self.frame.reply):
            return tuple(self.tokenizer.ids(word if self.template[-1].isspace() else f" {word}"))
        texts = reply.context, reply.context + reply.gap + word, reply.gap + word
        context, whole, alone = self.tokenizer.sequences(texts)
        return tuple(whole[len(context) :] if whole[: len(context)] == context else alone)

    def _default_template(self, pairs: bool) -> str:
        *others, last = list(self.label_words.values())
        slots, noun = ("First: {text} Second: {pair}", "pair") if pairs else ("{text}", "text")
        question = f"Which label fits this {noun}: {', '.join(others)} or {last}?"
        if len(self.tokenizer.ids(question)) > self.max_length // 2:
            question = f"Which label fits this {noun}?"
        return f"{slots} {escape(question)}"


class QuestionCodec(PromptCodec):
    """A question that suits any task. Only the state that would begin its answer is read."""

    def __init__(
        self, tokenizer: Tokenizer, text_length: int, most: int | None, pairs: bool, frame: Frame
    ) -> None:
        """The texts get `text_length` tokens, unless the model reads only the `most`."""
        template = _QUESTION_OF_A_PAIR if pairs else _QUESTION
        around = tokenizer.ids(frame.before + template + frame.after)
        length = text_length + len(around) + len(frame.opening + frame.closing)
        length = min(length, most - 1) if most else length
        super().__init__(tokenizer, [""], template, {}, length, pairs, frame)

    def _answers(self) -> Ragged:
        return Ragged.of([[self.tokenizer.end]])


def _cut(ids: list[int], inside: list[range], room: int) -> list[int]:
    """The ids, less the last tokens of the longest of the texts that lie at those places."""
    lengths = [len(places) for places in inside]
    kept = shorten(lengths, room - (len(ids) - sum(lengths)))
    dropped = [i for places, count in zip(inside, kept, strict=True) for i in places[count:]]
    # Tokens that straddle a text's edge can leave it a little too long still.
    return np.delete(ids, dropped)[-room:].tolist()


class HeadCodec(Codec):
    """The text or the pair alone, and its label as a number. A head scores every class anyway."""

    def _encode(self, texts: Sequence[Text]) -> Iterator[tuple[list[int], list[int], bool]]:
        columns = [self._column(*x) for x in enumerate(zip(*map(parts, texts), strict=True))]
        separator = self.tokenizer.separator
        room = self._room - len(separator) * (len(columns) - 1)
        if len(columns) == 1:
            yield from ((ids[: max(room, 0)], ids, len(ids) > room) for ids in columns[0])
            return
        for row in zip(*columns, strict=True):
            lengths, ids = list(map(len, row)), []
            for part, kept in zip(row, shorten(lengths, room), strict=True):
                ids += [*separator, *part[:kept]]
            own = [token for part in row for token in part]
            yield ids[len(separator) :], own, sum(lengths) > room

    def _column(self, place: int, texts: Sequence[str]) -> list[list[int]]:
        if self.frame.before and not place:
            texts = [self.frame.before + text for text in texts]
        return self.tokenizer.sequences([*map(str.lower, texts)] if self.frame.lowercase else texts)

    def labelled(
        self, texts: Sequence[Text], labels: Sequence[str], scores: bool = False
    ) -> Examples:
        return self.unlabelled(texts).with_values(**{LABEL: label_indices(labels, self.labels)})

    def unlabelled(
        self, texts: Sequence[Text], scores: bool = True, tokens: Ragged | None = None
    ) -> Examples:
        tokens = tokens or self.inputs(texts).tokens
        examples = Examples(tokens, Ragged.empty(len(texts)))
        if not texts or isinstance(texts[0], str):
            return examples
        starts = [np.argmax(tokens[i] == self.tokenizer.end) + 1 for i in range(len(texts))]
        return examples.with_values(**{PAIR_START: np.array(starts, np.int32)})
