"""Text to token ids. tokenizer_files.py loads a model's tokenizer."""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tokenizers
from tokenizers import models, pre_tokenizers

from jaxuda.data.domains import Text
from jaxuda.data.text.frames import Frame, chat_frame
from jaxuda.errors import UsageError

T = TypeVar("T", bound=Text)

_CHARACTERS_AT_ONCE, _LEAST_SIZE = 500_000, 20
_WORD_START = "▁"
_SENTINELS = [f"<extra_id_{n}>" for n in range(100)]
_MASKS = "[MASK]", "<mask>"
_CONTROL = re.compile(r"<pad>|</s>|<unk>|▁?<extra_id_\d+>")
_PIECE = re.compile(r"\w{1,7}|\S")


def in_batches(texts: Sequence[T]) -> Iterator[Sequence[T]]:
    """A tokenizer's results take a hundred times the memory of their texts."""
    start = size = 0
    for index, text in enumerate(texts):
        size += _LEAST_SIZE + (len(text) if isinstance(text, str) else sum(map(len, text)))
        if size > _CHARACTERS_AT_ONCE:
            yield texts[start : index + 1]
            start, size = index + 1, 0
    if start < len(texts):
        yield texts[start:]


class TokenizerSpec(NamedTuple):
    """A model family's tokenizer, and the control tokens that go around an input."""

    usual_class: str  # In transformers.
    opens: bool
    closes: bool
    end: str | None = None  # The token for both. By default, the tokenizer's own pair.
    splits_at_spaces: bool = False  # As T5's class does, whatever its tokenizer.json says.
    separators: int = 1  # The end tokens between the two texts of a pair.
    # Whether each model has an opening and an end token of its own, and perhaps a chat template.
    varies: bool = False


class Tokenizer:
    """No text gives a control token: `</s>` in a review stays text.

    Attributes:
        opening, closing: the ids that the family puts before an input, and after it.
        own_frame: those that the tokenizer itself puts there.
        end: the id that ends an answer. `separator` parts the two texts of a pair.
        sentinels, starts_word: T5's blanks, and which ids begin a word, for masking.
        mask, ordinary: an encoder's blank, and the ids that are no control tokens.
    """

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        spec: TokenizerSpec,
        end: int | None = None,
        chatting: Any = None,
    ) -> None:
        """If the spec `varies`, it needs the `end`, and transformers' tokenizer for any chat."""
        backend.no_padding()
        backend.no_truncation()
        ids, self.own_frame, self._chatting = backend.get_vocab(), _own_frame(backend), chatting
        if end is None:
            start, end = (ids[spec.end],) * 2 if spec.end else backend.encode("").ids
            self.opening = (start,) * spec.opens
        else:
            self.opening = self.own_frame.opening
        self.unknown = ids.get(getattr(backend.model, "unk_token", None) or "<unk>")
        special = {i for i, token in backend.get_added_tokens_decoder().items() if token.special}
        self._know(ids, special, spec, end)

        if spec.splits_at_spaces:
            splitters = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(_WORD_START)]
            backend.pre_tokenizer = pre_tokenizers.Sequence(splitters)
        backend.add_special_tokens([backend.id_to_token(self.end)])
        backend.post_processor = None  # GPT-2's would trim a token's offsets to nothing.
        self.backend = _without_control_pieces(backend)
        self.backend.encode_special_tokens = True

    def _know(self, ids: dict[str, int], special: set[int], spec: TokenizerSpec, end: int) -> None:
        self.end, self.closing, self.separator = end, (end,) * spec.closes, (end,) * spec.separators
        found = (ids.get(name, ids.get(_WORD_START + name)) for name in _SENTINELS)
        self.sentinels = [index for index in found if index is not None]
        self.mask = next((ids[name] for name in _MASKS if ids.get(name) in special), None)
        self.starts_word = np.zeros(max(ids.values()) + 1, bool)
        self.starts_word[[i for piece, i in ids.items() if piece.startswith(_WORD_START)]] = True
        self.ordinary = np.array(sorted(set(ids.values()) - special), np.int32)
        # Settings may add a padding token that the model lacks, and that no text gives.
        self.size = max(end, *self.opening, *self.sentinels, int(self.ordinary[-1])) + 1

    @property
    def frame(self) -> Frame:
        return Frame(self.opening, self.closing)

    @property
    def loaded_class(self) -> str | None:
        """transformers may overrule a decoder's settings, by the type of its model."""
        name = None if self._chatting is None else type(self._chatting).__name__
        return "PreTrainedTokenizerFast" if name == "TokenizersBackend" else name  # Its older name.

    @functools.cached_property
    def chat(self) -> Frame | None:
        """A user's turn, if it has a chat template."""
        if not getattr(self._chatting, "chat_template", None):
            return None
        try:
            return chat_frame(self._chatting, self.end)
        except Exception as error:  # A template may raise anything.
            raise UsageError(
                f"The model's chat template cannot ask one question ({error!r}). "
                "To prompt it with plain text, set prompt.chat=false."
            ) from error

    def encode(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """Each text's `ids` and character `offsets`, with no opening or closing."""
        return self.backend.encode_batch(list(texts))

    def sequences(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids alone, which is faster."""
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts))]

    def each(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """As `sequences`, for any number of texts."""
        return (ids for some in in_batches(texts) for ids in self.sequences(some))

    def with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[str, tokenizers.Encoding]]:
        """As `encode`, for any number of texts."""
        return (x for some in in_batches(texts) for x in zip(some, self.encode(some), strict=True))

    def ids(self, text: str) -> list[int]:
        return self.sequences([text])[0]


class PythonTokenizer(Tokenizer):
    """An encoder's that has no compiled form, such as one that splits words with MeCab."""

    def __init__(self, loaded: Any, spec: TokenizerSpec) -> None:
        start, end = loaded("").input_ids
        self.backend, self._loaded, self._chatting = None, loaded, None
        self.opening, self.unknown = (start,), loaded.unk_token_id
        self._control = set(loaded.all_special_ids)
        self._know(loaded.get_vocab(), self._control, spec, end)
        self.own_frame = self.frame

    def encode(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        raise UsageError("This tokenizer cannot say where its tokens lie. Unset masking.words.")

    def sequences(self, texts: Sequence[str]) -> list[list[int]]:
        each = (self._loaded.encode(x, add_special_tokens=False, verbose=False) for x in texts)
        return [[self.unknown if i in self._control else i for i in ids] for ids in each]


def _own_frame(backend: tokenizers.Tokenizer) -> Frame:
    found = backend.encode("a")
    own = [place for place, text in enumerate(found.sequence_ids) if text is not None] or [0]
    return Frame(tuple(found.ids[: own[0]]), tuple(found.ids[own[-1] + 1 :]))


def _without_control_pieces(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """A SentencePiece vocabulary has control tokens as pieces too, which a text could match."""
    if not isinstance(backend.model, models.Unigram):
        return backend
    whole = json.loads(backend.to_str())
    special, hidden = {one["content"] for one in whole["added_tokens"] if one["special"]}, set()
    for entry in whole["model"]["vocab"]:
        if entry[0] in special or _CONTROL.fullmatch(entry[0]):
            hidden.add(entry[0])
            entry[0] = f" {entry[0]}"  # It keeps its id, and no space ever reaches the model.
    whole["added_tokens"] = [one for one in whole["added_tokens"] if one["content"] not in hidden]
    return tokenizers.Tokenizer.from_str(json.dumps(whole))


def approximate_tokenizer(spec: TokenizerSpec, texts: Iterable[str], size: int) -> Tokenizer:
    """To estimate lengths with no network. It has a token for each sign or up to seven letters."""
    words = Counter(word for text in texts for word in text.split())
    common: Counter[str] = Counter()
    for word, count in words.items():
        first, *rest = _PIECE.findall(word)
        common.update(dict.fromkeys((_WORD_START + first, *rest), count))
    control = "</s>", "<pad>", "<unk>", "<mask>"  # To a RoBERTa, token 1 is padding.
    first_pieces = *control, *_SENTINELS, *sorted({_WORD_START, *"".join(words)})
    pieces = [*dict.fromkeys([*first_pieces, *(piece for piece, _ in common.most_common())])]
    backend = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces[:size]], 2))
    backend.add_special_tokens(list(control))
    return Tokenizer(backend, spec._replace(end="</s>", splits_at_spaces=True))
