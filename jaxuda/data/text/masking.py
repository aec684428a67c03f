"""Examples from unlabelled text: word masking, M(x) of FEUDA's section 4, or the next token."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.data.text.tokenizer import Tokenizer, in_batches
from jaxuda.data.text.word_ranking import Ranking, choose_words
from jaxuda.errors import UsageError
from jaxuda.system.fingerprint import identity

_WORD = re.compile(r"\S+")


@identity("MaskedTexts")
@dataclass(frozen=True, eq=False)
class MaskedTexts:
    """A corpus that masks its texts afresh at every draw.

    The input is the instruction, then the text with blank n in place of its nth run of masked
    words. The answer is separator 0, run 0, separator 1, run 1, ..., and a last separator.
    """

    texts: Ragged
    word_ranks: Ragged  # For each word of each text. The lowest are masked.
    rate: float
    starts_word: Bool[np.ndarray, "vocabulary"]
    instruction: Int[np.ndarray, "length"]
    blanks: Int[np.ndarray, "spans blank_length"]
    separators: Int[np.ndarray, "spans separator_length"]
    end: int
    max_input: int
    max_answer: int

    def __len__(self) -> int:
        return len(self.texts)

    def longest(self) -> tuple[int, int]:
        text = int(self.texts.lengths.max())
        spans = max(1, math.ceil(self.rate * text))
        inputs = len(self.instruction) + text + spans * (self.blanks.shape[1] - 1) + 1
        answers = text + (spans + 1) * self.separators.shape[1] + 1
        return min(inputs, self.max_input), min(answers, self.max_answer)

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> Examples:
        texts = self.texts.take(indices)
        chosen = choose_words(self.word_ranks.take(indices), self.rate, rng)
        return self._blank_out(texts, chosen[np.cumsum(_first_tokens(texts, self.starts_word)) - 1])

    def _blank_out(self, texts: Ragged, masked: Bool[np.ndarray, "total"]) -> Examples:
        owner, place = texts.owners, texts.positions
        opens = masked & ((place == 0) | ~np.roll(masked, 1))
        opened = np.cumsum(opens)
        span = opened - (opened - opens)[texts.starts][owner] - 1
        # Runs past the last marker stay in the text. The answer needs one marker to close.
        masked = masked & (span < len(self.blanks) - 1)
        opens &= masked

        every, ends = np.arange(len(texts)), texts.lengths
        end = np.full((len(texts), 1), self.end)
        closing = self.separators[np.bincount(owner[opens], minlength=len(texts))]
        inputs = _merge(
            (every, np.zeros_like(every), np.tile(self.instruction, (len(texts), 1))),
            (owner[opens], place[opens], self.blanks[span[opens]]),
            (owner[~masked], place[~masked], texts.tokens[~masked, None]),
            (every, ends, end),
        )
        answers = _merge(
            (owner[opens], place[opens], self.separators[span[opens]]),
            (owner[masked], place[masked], texts.tokens[masked, None]),
            (every, ends, np.hstack([closing, end])),
        )
        return Examples(inputs, answers.truncate(self.max_answer))


def _first_tokens(texts: Ragged, starts_word: np.ndarray) -> Bool[np.ndarray, "total"]:
    return starts_word[texts.tokens] | (texts.positions == 0)


def _word_at(text: str, start: int) -> str:
    word = _WORD.search(text, start)
    return word[0] if word else ""


def _merge(*parts: tuple[np.ndarray, np.ndarray, np.ndarray]) -> Ragged:
    """Sequences from pieces (owner, place, tokens), by place. Ties keep the parts' order."""
    owners = np.concatenate([np.repeat(owner, tokens.shape[1]) for owner, _, tokens in parts])
    places = np.concatenate([np.repeat(place, tokens.shape[1]) for _, place, tokens in parts])
    merged = np.concatenate([tokens.ravel() for _, _, tokens in parts])
    # Each part is in order already, which a stable sort of one key finds in a single pass.
    order = np.argsort(owners << 32 | places, kind="stable")
    return Ragged(merged[order].astype(np.int32), np.bincount(owners))


def masked_texts(
    texts: Sequence[str],
    tokenizer: Tokenizer,
    config: MaskingConfig,
    max_length: int,
    ranking: Ranking | None = None,
) -> MaskedTexts:
    """The corpus for the texts that have a word to mask, truncated so that any input fits."""
    blanks = _markers("blank", config.blank, tokenizer, max_length)
    separators = _markers("separator", config.separator, tokenizer, max_length)
    spans = min(len(blanks), len(separators))
    instruction = np.array(tokenizer.ids(config.instruction), np.int32)

    # A blank of several tokens can be longer than the word that it hides.
    growth = blanks.shape[1] - 1
    room = int((max_length - len(instruction) - 1 - growth) / (1 + config.rate * growth))
    if room < 1:
        raise UsageError(
            f"masking.instruction leaves no room for text in data.max_length={max_length}. "
            "Raise that, or shorten the instruction."
        )
    parts = [_words(some, tokenizer, room, ranking) for some in in_batches(texts)]
    if not any(len(tokens) for tokens, _ in parts):
        raise UsageError("No text has a word to mask: the tokenizer finds them all empty.")
    tokens, ranks = map(Ragged.join, zip(*parts, strict=True))
    # Every answer row is as wide as the longest answer. A freak mask, such as a long link, is
    # cut at this bound so that it does not cost every step its width.
    max_answer = math.ceil(config.rate * room * (1 + separators.shape[1])) + 5
    return MaskedTexts(
        texts=tokens,
        word_ranks=ranks,
        rate=config.rate,
        starts_word=tokenizer.starts_word,
        instruction=instruction,
        blanks=blanks[:spans],
        separators=separators[:spans],
        end=tokenizer.end,
        max_input=max_length,
        max_answer=max_answer,
    )


def _words(
    texts: Sequence[str], tokenizer: Tokenizer, room: int, ranking: Ranking | None
) -> tuple[Ragged, Ragged]:
    """The tokens of each text that has any, and the ranks of its words."""
    encoded = [pair for pair in tokenizer.with_offsets(texts) if len(pair[1])]
    tokens = Ragged.of([encoding.ids[:room] for _, encoding in encoded])
    first = _first_tokens(tokens, tokenizer.starts_word)
    ranks = np.zeros(first.sum())
    if ranking and ranking.known:
        starts = Ragged.of([[start for start, _ in e.offsets[:room]] for _, e in encoded]).tokens
        places = zip(tokens.owners[first], starts[first], strict=True)
        ranks = ranking.of(_word_at(encoded[owner][0], start) for owner, start in places)
    return tokens, Ragged(ranks, np.bincount(tokens.owners[first]))


def _markers(
    key: str, literal: str, tokenizer: Tokenizer, count: int
) -> Int[np.ndarray, "spans length"]:
    if not literal:
        if len(tokenizer.sentinels) < 2:
            raise UsageError(f"This tokenizer has no sentinel tokens. Set masking.{key} to a word.")
        return np.array(tokenizer.sentinels)[:, None]
    ids = tokenizer.ids(literal)
    if not ids or tokenizer.unknown in ids:
        raise UsageError(
            f"This model's tokenizer cannot spell masking.{key}={literal!r}. Choose another string."
        )
    return np.tile(ids, (count, 1))


def next_token_examples(texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Examples:
    """The input is the opening token, and the answer the text. One that is cut has no end token."""
    opening = tokenizer.opening or (tokenizer.end,)  # In pretraining, it parts the documents.
    room = max_length - len(opening)
    answers = Ragged.of([*ids, tokenizer.end][:room] for ids in tokenizer.each(texts) if ids)
    if not answers:
        raise UsageError("No text has a token to predict: they are all empty.")
    return Examples(Ragged.of([opening] * len(answers)), answers)
