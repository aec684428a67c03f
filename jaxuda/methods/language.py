"""Learning from unlabelled text: a T5 fills in blanks, and a GPT-2 predicts the next token."""

from collections.abc import Sequence

from jaxuda.config.schema import MaskingConfig
from jaxuda.data.domains import pool
from jaxuda.data.masking import masked_texts
from jaxuda.data.next_token import next_token_examples
from jaxuda.data.sampling import Stream
from jaxuda.data.texts import Text, joined
from jaxuda.data.unigram import Unigram
from jaxuda.data.word_choice import ranking
from jaxuda.errors import UsageError
from jaxuda.methods.source_only import supervised_loss
from jaxuda.methods.task import Task
from jaxuda.training.stage import Stage


def language_stream(task: Task, texts: Sequence[Text]) -> Stream:
    # Sorted, so that adapting A to B and B to A is one and the same stage.
    strings, masking = tuple(sorted(map(joined, texts))), task.config.masking
    ranked_by = () if masking.words == "random" else task.sources
    return task.shared(("language", strings, masking, ranked_by), lambda: _stream(task, strings))


def _stream(task: Task, strings: Sequence[str]) -> Stream:
    tokenizer, max_length = task.codec.tokenizer, task.codec.max_length
    masking = task.config.masking
    if isinstance(tokenizer, Unigram):
        ranks = ranking(masking.words, pool(task.sources))
        return task.stream(masked_texts(strings, tokenizer, masking, max_length, ranks))

    unused = ["words", "instruction", "separator"]
    for key in unused if masking.at_inference else [*unused, "rate", "blank"]:
        if getattr(masking, key) != getattr(MaskingConfig, key):
            raise UsageError(
                f"A GPT-2 predicts the next token and masks nothing. Unset masking.{key}."
            )
    return task.stream(next_token_examples(strings, tokenizer, max_length))


def language_modelling(task: Task, name: str, texts: Sequence[Text]) -> Stage:
    return task.stage(name, supervised_loss, {"examples": language_stream(task, texts)})
