"""What the three families' tokenizers have in common."""

from collections.abc import Sequence

import tokenizers


class Tokenizer:
    """Turns text into ids. No text gives a control token: `</s>` in a review stays text."""

    end: int  # Ends an answer, and parts the two texts of a pair.
    opening: tuple[int, ...] = ()  # What goes before an input, and after it.
    closing: tuple[int, ...] = ()
    unknown: int | None = None

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self.backend = backend
        self.size = backend.get_vocab_size()

    def encode(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """Each text's `ids` and character `offsets`, with no opening or closing."""
        return self.backend.encode_batch(list(texts), add_special_tokens=False)

    def sequences(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids alone, which is faster."""
        encodings = self.backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def ids(self, text: str) -> list[int]:
        return self.sequences([text])[0]
