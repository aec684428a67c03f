"""The names that people give to a column of texts, and to one of labels."""

import re
import unicodedata

TEXT_NAMES = frozenset({
    "text", "texts", "body", "comment", "comments", "content", "description", "document",
    "feedback", "message", "review", "reviews", "review text", "sentence", "tweet", "utterance",
})  # fmt: skip
LABEL_NAMES = frozenset({
    "label", "labels", "category", "class", "intent", "sentiment", "tag", "target", "topic",
})  # fmt: skip


def folded(name: str) -> str:
    """Alike for names that differ only in case, spacing, or a dash or underscore for a space."""
    plain = unicodedata.normalize("NFKC", name).replace("\ufeff", "").casefold()
    return " ".join(re.sub(r"[_-]", " ", plain).split())
