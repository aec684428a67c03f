"""Fits a backbone to a task: its classifier, and the way that texts become its input."""

import dataclasses
from collections.abc import Sequence

from jaxuda.config.schema import Config, PromptConfig
from jaxuda.data.plain import Plain
from jaxuda.data.prompts import Prompt
from jaxuda.errors import UsageError
from jaxuda.models.backbone import Backbone, Model
from jaxuda.models.head_model import HeadModel

Codec = Prompt | Plain


def assemble(backbone: Backbone, config: Config, labels: Sequence[str]) -> tuple[Model, Codec]:
    model, max_length, options = backbone.model, config.data.max_length, config.model
    if not isinstance(model, HeadModel):
        if options.peft == "none":
            raise UsageError(f"{backbone.name} is a T5, which is tuned with model.peft=ia3 only.")
        wording = config.prompt.template, config.prompt.label_words
        return model, Prompt(backbone.tokenizer, labels, *wording, max_length)

    if config.prompt != PromptConfig():
        raise UsageError(
            f"{backbone.name} is a BERT, which reads no prompt. Unset the prompt keys."
        )
    if max_length > model.config.positions:
        raise UsageError(
            f"{backbone.name} reads at most {model.config.positions} tokens. Lower data.max_length."
        )
    fitted = dataclasses.replace(model, peft=options.peft, classes=len(labels), head=options.head)
    return fitted, Plain(backbone.tokenizer, labels, max_length)
