"""A tokenizer for a model whose own is not at hand. It serves only to estimate lengths."""

import re
from collections import Counter
from collections.abc import Iterable

from jaxuda.data.tokenizer import Tokenizer
from jaxuda.data.unigram import SENTINELS, WORD_START, Unigram

_PIECE = re.compile(r"\w{1,7}|\S")


def stand_in_tokenizer(family: str, texts: Iterable[str], size: int) -> Tokenizer:
    """Spells each of `texts`, with a token for each sign and for up to seven letters."""
    words = Counter(word for text in texts for word in text.split())
    common: Counter[str] = Counter()
    for word, count in words.items():
        first, *rest = _PIECE.findall(word)
        common.update(dict.fromkeys((WORD_START + first, *rest), count))
    control = ["<pad>", "</s>", "<unk>", *(f"<extra_id_{n}>" for n in range(SENTINELS))]
    letters = sorted({WORD_START, *"".join(words)})
    pieces = [*dict.fromkeys([*control, *letters, *(piece for piece, _ in common.most_common())])]
    unigram = Unigram([(piece, -1.0) for piece in pieces[:size]], None)
    if family == "t5":
        return unigram
    other = Tokenizer(unigram.backend)
    other.end, other.opening = unigram.end, (unigram.end,)
    other.closing = unigram.closing if family == "bert" else ()
    return other
