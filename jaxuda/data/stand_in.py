"""A tokenizer for a model whose own is not at hand. It serves only to estimate lengths."""

import re
from collections.abc import Iterable

from jaxuda.data.tokenizer import Tokenizer
from jaxuda.data.unigram import SENTINELS, WORD_START, Unigram

_PIECE = re.compile(r"\w{1,7}|\S")


def stand_in_tokenizer(family: str, texts: Iterable[str]) -> Tokenizer:
    """Spells each of `texts`, with a token for each sign and for up to seven letters."""
    pieces = {WORD_START}
    for word in {word for text in texts for word in text.split()}:
        first, *rest = _PIECE.findall(word)
        pieces |= {WORD_START + first, *rest, *word}
    control = ["<pad>", "</s>", "<unk>", *(f"<extra_id_{n}>" for n in range(SENTINELS))]
    unigram = Unigram([(piece, -1.0) for piece in control + sorted(pieces)], None)
    if family == "t5":
        return unigram
    other = Tokenizer(unigram.backend)
    other.end, other.opening = unigram.end, (unigram.end,)
    other.closing = unigram.closing if family == "bert" else ()
    return other
