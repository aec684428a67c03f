"""Next-token prediction: a causal model's stand-in for word masking."""

from collections.abc import Sequence

from jaxuda.data.examples import Examples
from jaxuda.data.ragged import Ragged
from jaxuda.data.tokenizer import Tokenizer
from jaxuda.errors import UsageError


def next_token_examples(texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Examples:
    """The input is the opening token, and the answer the text. One that is cut has no end token."""
    room = max_length - len(tokenizer.opening)
    answers = [[*ids, tokenizer.end][:room] for ids in tokenizer.sequences(texts) if ids]
    if not answers:
        raise UsageError("No text has a token to predict: they are all empty.")
    return Examples(Ragged.of([tokenizer.opening] * len(answers)), Ragged.of(answers))
