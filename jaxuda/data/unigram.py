"""T5's tokenizer, from `tokenizer.json` or from `spiece.model` alone."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError

FILES = ("tokenizer.json", "spiece.model")

WORD_START = "▁"
SENTINELS = 100
_CONTROL = re.compile(r"<pad>|</s>|<unk>|▁?<extra_id_\d+>")


class Unigram(Tokenizer):
    def __init__(
        self, pieces: Sequence[tuple[str, float]], normalizer: normalizers.Normalizer | None
    ) -> None:
        ids = {piece: index for index, (piece, _) in enumerate(pieces)}
        self.end = ids["</s>"]
        self.closing = (self.end,)
        self.unknown = ids["<unk>"]
        names = (f"<extra_id_{n}>" for n in range(SENTINELS))
        found = (ids.get(name, ids.get(WORD_START + name)) for name in names)
        self.sentinels = [index for index in found if index is not None]
        self.starts_word = np.array([piece.startswith(WORD_START) for piece, _ in pieces])

        # Spaces never reach the model, so a piece that holds one keeps its id and cannot match.
        hidden = [(f" {p}" if _CONTROL.fullmatch(p) else p, score) for p, score in pieces]
        backend = tokenizers.Tokenizer(models.Unigram(hidden, self.unknown))
        if normalizer is not None:
            backend.normalizer = normalizer
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(WORD_START)]
        )
        super().__init__(backend)
        self.size = len(pieces)  # The backend counts a repeated piece once.


def load_unigram(folder: Path) -> Unigram:
    path = next(folder / name for name in FILES if (folder / name).is_file())
    try:
        return _from_json(path) if path.suffix == ".json" else _from_sentencepiece(path)
    except Exception as error:  # tokenizers and protobuf share no narrower type.
        raise UsageError(f"Cannot read {path} as a T5 tokenizer: {error!r}") from error


def _from_json(path: Path) -> Unigram:
    text = path.read_text(encoding="utf-8")
    whole = tokenizers.Tokenizer.from_str(text)
    pieces = [(piece, score) for piece, score in json.loads(text)["model"]["vocab"]]
    # Tokens that were added later follow the model's own, and may be the sentinels.
    pieces += [(whole.id_to_token(i), 0.0) for i in range(len(pieces), whole.get_vocab_size())]
    return Unigram(pieces, whole.normalizer)


def _from_sentencepiece(path: Path) -> Unigram:
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    if not any(piece.endswith("<extra_id_0>") for piece, _ in pieces):
        pieces += [(f"<extra_id_{n}>", 0.0) for n in reversed(range(SENTINELS))]
    charsmap = model.normalizer_spec.precompiled_charsmap
    return Unigram(pieces, normalizers.Precompiled(charsmap) if charsmap else None)
