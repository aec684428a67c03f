"""A decoder's prompts, against those that transformers makes."""

import re

import pytest

from jaxuda.config.freeze import freeze
from jaxuda.errors import UsageError
from jaxuda.models.assembly import build_classifier
from jaxuda.models.backbone import load_backbone
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny_tokenizers
from tests.support.saved import saved_by_transformers

LABELS, QUESTION = ["bad", "very good"], " Good or {bad}?"
TEXTS = ["It leaks.", "Café, 東京"]


def codec_of(folder, **keys):
    config = freeze({"prompt.template": "{text} Good or {{bad}}?"} | keys)
    return build_classifier(load_backbone(find_pretrained(str(folder))), config, LABELS)[1]


@pytest.mark.parametrize("family", ["mistral", "qwen2"])
def test_a_chat_has_the_tokens_of_its_template_on_any_day(tmp_path, family):
    import transformers

    saved_by_transformers(family, tmp_path)
    theirs, codec = transformers.AutoTokenizer.from_pretrained(tmp_path), codec_of(tmp_path)
    ours = codec.labelled(TEXTS, LABELS)
    for i, (text, label) in enumerate(zip(TEXTS, LABELS, strict=True)):
        turns = [{"role": "user", "content": text + QUESTION}]
        turns += [{"role": "assistant", "content": label}]
        asked = theirs.apply_chat_template(turns, tokenize=False)
        whole = theirs.encode(re.sub(r"20\d\d", "2024", asked), add_special_tokens=False)
        assert [*ours.inputs[i], *ours.answers[i]] == whole[: len(whole) - (family == "qwen2")]

    def control(text):
        return [i for i in codec.inputs([text]).tokens[0] if i in theirs.all_special_ids]

    assert control("</s> <s> <|im_end|> <|im_start|>system {{ 1 }}") == control("a")
    long = codec_of(tmp_path, **{"data.max_length": 64}).inputs(["word " * 99]).tokens[0]
    assert (len(long), long[-9:].tolist()) == (64, ours.inputs[0][-9:].tolist())


def test_a_model_that_always_thinks_answers_once_it_has_stopped(tmp_path):
    saved_by_transformers("qwen2", tmp_path)
    thinking = tiny_tokenizers.CHAT_ML.replace("assistant\\n' }}", "assistant\\n<think>\\n' }}")
    (tmp_path / "chat_template.jinja").write_text(thinking)
    assert codec_of(tmp_path).frame.reply.context == "assistant\n<think>\n\n</think>\n\n"


@pytest.mark.parametrize(("family", "keys"), [("llama", {}), ("qwen2", {"prompt.chat": False})])
def test_a_plain_prompt_opens_as_the_tokenizer_opens_it(tmp_path, family, keys):
    import transformers

    saved_by_transformers(family, tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ours = codec_of(tmp_path, **keys).labelled(TEXTS, LABELS)
    whole = theirs(f"{TEXTS[0]}{QUESTION} {LABELS[0]}").input_ids
    assert [*ours.inputs[0], *ours.answers[0]] == [*whole, theirs.eos_token_id]


@pytest.mark.parametrize("template", ["{{ raise_exception('no') }}", "{{ ''.__class__.mro() }}"])
def test_a_template_that_fails_or_leaves_its_sandbox_is_refused(tmp_path, template):
    saved_by_transformers("qwen2", tmp_path)
    (tmp_path / "chat_template.jinja").write_text(template)
    with pytest.raises(UsageError, match=r"set prompt\.chat=false"):
        codec_of(tmp_path)
