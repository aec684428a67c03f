"""An encoder's examples from unlabelled text: BERT's masked language modelling."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.data.text.tokenizer import Tokenizer
from jaxuda.data.text.word_ranking import Ranking, choose_words
from jaxuda.errors import UsageError
from jaxuda.system.fingerprint import identity

_BLANKED, _REPLACED = 0.8, 0.1  # Of the chosen tokens. The rest stay as they are.


@identity("MaskedTokens")
@dataclass(frozen=True, eq=False)
class MaskedTokens:
    """A corpus that masks its texts afresh at every draw.

    The answer is the chosen tokens, in order. Not all of them become the mask, so the input marks
    their places by its sign: it has `~token` there.
    """

    texts: Ragged  # Each has one opening and one closing token, which are never chosen.
    ranks: Ragged  # For each token between those. The lowest are chosen.
    rate: float
    mask: int
    ordinary: Int[np.ndarray, "tokens"]  # Those that may replace one.

    def __len__(self) -> int:
        return len(self.texts)

    def longest(self) -> tuple[int, int]:
        most = int(self.ranks.lengths.max())
        return most + 2, math.ceil(self.rate * most)

    def draw(self, indices: Int[np.ndarray, "drawn"], rng: np.random.Generator) -> Examples:
        texts = self.texts.take(indices)
        owners, places = texts.owners, texts.positions
        inner = np.flatnonzero((places > 0) & (places < texts.lengths[owners] - 1))
        chosen = inner[choose_words(self.ranks.take(indices), self.rate, rng)]
        inputs, right, chance = texts.tokens.copy(), texts.tokens[chosen], rng.random(len(chosen))
        others = np.where(chance < 1 - _REPLACED, right, rng.choice(self.ordinary, len(chosen)))
        inputs[chosen] = ~np.where(chance < _BLANKED, self.mask, others)
        return Examples(Ragged(inputs, texts.lengths), Ragged(right, np.bincount(owners[chosen])))


def masked_tokens(
    texts: Sequence[str], tokenizer: Tokenizer, rate: float, max_length: int, ranking: Ranking
) -> MaskedTokens:
    """The corpus for the texts that have a token, truncated so that each fits."""
    if tokenizer.mask is None:
        raise UsageError("This model's tokenizer has no mask token, such as [MASK] or <mask>.")
    room = max_length - 2
    opening, closing = tokenizer.opening, tokenizer.closing
    framed = Ragged.of((*opening, *ids[:room], *closing) for ids in tokenizer.each(texts) if ids)
    if not framed:
        raise UsageError("No text has a token to mask: the tokenizer finds them all empty.")
    lengths = framed.lengths - len(opening + closing)
    ranks = _ranks(texts, tokenizer, room, ranking) if ranking.known else np.zeros(lengths.sum())
    return MaskedTokens(framed, Ragged(ranks, lengths), rate, tokenizer.mask, tokenizer.ordinary)


def _ranks(
    texts: Sequence[str], tokenizer: Tokenizer, room: int, ranking: Ranking
) -> Float[np.ndarray, "tokens"]:
    """Each token has the rank of the word that it ends in."""
    found = []
    for text, encoding in tokenizer.with_offsets(texts):
        words = list(re.finditer(r"\S+", text))
        ranks = np.r_[ranking.of(word[0] for word in words), np.inf]
        ends = [end for _, end in encoding.offsets[:room]]
        found.append(ranks[np.searchsorted([word.end() for word in words], ends)])
    return np.concatenate(found)
