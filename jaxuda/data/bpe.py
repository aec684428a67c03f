"""GPT-2's tokenizer, from `tokenizer.json` or from `vocab.json` and `merges.txt`."""

from pathlib import Path

import tokenizers
from tokenizers import models, pre_tokenizers

from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError

FILES = ("tokenizer.json", "vocab.json")
MERGES = "merges.txt"

_END = "<|endoftext|>"


class Bpe(Tokenizer):
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        if (end := backend.token_to_id(_END)) is None:
            raise ValueError(f"it has no {_END}")
        backend.add_special_tokens([_END])  # Only a special token is kept out of texts.
        backend.post_processor = None  # It would trim a token's offsets to nothing.
        super().__init__(backend)
        # In GPT-2's training a document follows this token. It also leaves no input empty.
        self.end, self.opening = end, (end,)


def load_bpe(folder: Path) -> Bpe:
    path = next(folder / name for name in FILES if (folder / name).is_file())
    try:
        if path.name == "tokenizer.json":
            return Bpe(tokenizers.Tokenizer.from_file(str(path)))
        backend = tokenizers.Tokenizer(models.BPE.from_file(str(path), str(folder / MERGES)))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return Bpe(backend)
    except Exception as error:  # tokenizers raises nothing narrower.
        raise UsageError(f"Cannot read {path} as a GPT-2 tokenizer: {error!r}") from error
