"""Unlabelled text as a language model trains on it: blanks, masked tokens or each next token."""

import dataclasses
from collections.abc import Callable, Sequence

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.batches.examples import Corpus
from jaxuda.data.domains import Domain
from jaxuda.data.text.codecs import Codec
from jaxuda.data.text.masked_tokens import masked_tokens
from jaxuda.data.text.masking import masked_texts, next_token_examples
from jaxuda.data.text.word_ranking import ranking
from jaxuda.errors import UsageError
from jaxuda.models.classifiers import HeadModel, Model
from jaxuda.models.families import family_of

# FEUDA's own separator is <sep>, which T5 cannot spell.
_BLANK, _SEPARATOR = "_", "|"


def language_corpus(
    strings: Sequence[str],
    model: Model,
    codec: Codec,
    masking: MaskingConfig,
    source: Domain,
    emits_sentinels: Callable[[], bool],
) -> Corpus:
    """`source` ranks the words, unless they are masked at random."""
    tokenizer, max_length = codec.tokenizer, codec.max_length
    objective = family_of(model.config).language_objective
    if objective == "next token":
        unused = ["words", "instruction", "separator"]
        unused += [] if masking.at_inference else ["rate", "blank"]
        _refuse(masking, unused, "predicts the next token and masks nothing")
        return next_token_examples(strings, tokenizer, max_length)
    ranks = ranking(masking.words, source)
    if objective == "blanks":
        marked = _with_markers(masking, lambda: len(tokenizer.sentinels) > 1 and emits_sentinels())
        return masked_texts(strings, tokenizer, marked, max_length, ranks)
    unused = ["instruction", "separator"] + ([] if masking.at_inference else ["blank"])
    _refuse(masking, unused, "has a mask token of its own, and reads no instruction")
    return masked_tokens(strings, tokenizer, masking.rate, max_length, ranks)


def _with_markers(masking: MaskingConfig, emits_sentinels: Callable[[], bool]) -> MaskingConfig:
    """An empty marker stands for the sentinels. The question is left for last: it loads weights."""
    if masking.sentinels or (masking.blank and masking.separator):
        return masking
    if masking.sentinels is None and emits_sentinels():
        return masking
    blank, separator = masking.blank or _BLANK, masking.separator or _SEPARATOR
    return dataclasses.replace(masking, blank=blank, separator=separator)


def _refuse(masking: MaskingConfig, keys: Sequence[str], reason: str) -> None:
    for key in keys:
        if getattr(masking, key) != getattr(MaskingConfig, key):
            raise UsageError(f"This model {reason}. Unset masking.{key}.")


def lacks_language(model: Model) -> str:
    """What a method that models language needs, if this model is not that."""
    if not model.config.language_head:
        what = "weights that predict tokens"
        if not family_of(model.config).answers_prompts:
            what = "head for masked language modelling"
        return f"the {what}, which this checkpoint lacks. Choose another model or method"
    if isinstance(model, HeadModel) and family_of(model.config).answers_prompts:
        return "a language model that answers a prompt: set model.classifier=prompt"
    return ""
