"""BERT's tokenizer, from `tokenizer.json` or from `vocab.txt`."""

from collections.abc import Sequence
from pathlib import Path

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer

from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError
from jaxuda.storage import read_json

FILES = ("tokenizer.json", "vocab.txt")
SETTINGS = "tokenizer_config.json"  # Says whether a `vocab.txt` is for lower case.


class WordPiece(Tokenizer):
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        super().__init__(backend)
        start, self.end = backend.encode("").ids
        self.opening, self.closing = (start,), (self.end,)
        self.unknown = backend.token_to_id(getattr(backend.model, "unk_token", None) or "<unk>")

    def sequences(self, texts: Sequence[str]) -> list[list[int]]:
        # A few BERTs have a SentencePiece vocabulary, in which `</s>` can match as a piece.
        control = self.opening + self.closing
        return [[i for i in ids if i not in control] for ids in super().sequences(texts)]


def load_wordpiece(folder: Path) -> WordPiece:
    path = next(folder / name for name in FILES if (folder / name).is_file())
    try:
        if path.suffix == ".json":
            return WordPiece(tokenizers.Tokenizer.from_file(str(path)))
        settings = read_json(folder / SETTINGS) if (folder / SETTINGS).is_file() else {}
        built = BertWordPieceTokenizer(
            str(path),
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )
        return WordPiece(tokenizers.Tokenizer.from_str(built.to_str()))
    except Exception as error:  # tokenizers raises nothing narrower.
        raise UsageError(f"Cannot read {path} as a BERT tokenizer: {error!r}") from error
