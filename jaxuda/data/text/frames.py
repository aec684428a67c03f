"""What goes around each text that a model reads: control tokens, a prefix, or a chat's turn."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

_QUESTION, _ANSWER = "JAXUDAQUESTION", "JAXUDAANSWER"
# Some templates print today's date, which would change a model's inputs from day to day.
_TODAY, _DAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)"""), date(2024, 7, 26)


@dataclass(frozen=True)
class Reply:
    """How a chat's answer is spelt."""

    context: str  # The text just before it, on which its first token may depend.
    gap: str
    end: int


@dataclass(frozen=True)
class Frame:
    """An input is `opening`, then the tokens of `before` + text + `after`, then `closing`."""

    opening: tuple[int, ...] = ()
    closing: tuple[int, ...] = ()
    before: str = ""
    after: str = ""
    lowercase: bool = False
    reply: Reply | None = None


def chat_frame(tokenizer: Any, end: int) -> Frame:
    """One user's turn, from a transformers tokenizer's template. It runs in Jinja's sandbox.

    The template is filled once, with a marker. A text then never meets a parser of control tokens.
    """
    template = _TODAY.sub(lambda call: repr(_DAY.strftime(call[2])), tokenizer.get_chat_template())
    options = {"chat_template": template, "tokenize": False, "enable_thinking": False}
    turns = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
    asked = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, **options)
    opened, _, rest = tokenizer.apply_chat_template(turns, **options).partition(_ANSWER)
    if asked.rstrip().endswith("<think>"):  # It thinks whatever it is told.
        asked = asked.rstrip() + "\n\n</think>\n\n"
    before, after = asked.split(_QUESTION)
    control = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}

    def split(text: str) -> tuple[list[int], list[tuple[int, int, int]]]:
        """Its ids, and for each control token its place, and its start and end in the text."""
        found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        spans = enumerate(zip(found.input_ids, found.offset_mapping, strict=True))
        return found.input_ids, [(i, a, b) for i, (token, (a, b)) in spans if token in control]

    ids, marks = split(before)
    place, _, stop = marks[-1] if marks else (-1, 0, 0)
    opening, before = ids[: place + 1], before[stop:]
    ids, marks = split(after)
    place, start, _ = marks[0] if marks else (len(ids), len(after), 0)
    context = after[marks[-1][2] :] if marks else after
    closing, after = ids[place:], after[:start]
    ids, marks = split(rest)
    gap = opened.removeprefix(asked)
    reply = Reply(context, gap if gap.isspace() else "", ids[marks[0][0]] if marks else end)
    return Frame(tuple(opening), tuple(closing), before, after, reply=reply)
