"""What one experiment trains on and is scored on."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxuda.data.domains import UNLABELLED, Domain, Text, in_reading_order, pool, text_key
from jaxuda.errors import unknown
from jaxuda.system.fingerprint import fingerprint

TARGET_LABELS = "target_labels"  # The name of their checksum, which only a run with some has.


class LabelledRow(NamedTuple):
    """A target text whose label the user gave to train on."""

    text: Text
    label: str
    is_random: bool  # Whether it is of a random sample of the target.


@dataclass(frozen=True)
class Problem:
    sources: tuple[Domain, ...]
    target_texts: tuple[Text, ...]
    source_tests: tuple[Domain, ...]
    target_test: Domain
    # If `target_test` is apart from `target_texts`: their labelled rows, for the upper bounds.
    target_train: Domain | None = None
    columns: tuple[str, ...] = ("text",)  # Of the parts of each text.
    notes: tuple[str, ...] = ()  # What was assumed or skipped in reading it.
    target_labels: tuple[LabelledRow, ...] = ()
    whole_test: Domain | None = None  # `target_test` before those took their rows out of it.

    def with_test(self, test: Domain) -> "Problem":
        """Scored on `test`, in place of the target's own rows."""
        train = self.target_test.labelled() if self.target_train is None else self.target_train
        return dataclasses.replace(self, target_test=test, target_train=train)

    def with_target_labels(self, rows: Sequence[LabelledRow]) -> "Problem":
        """No copy of their texts is scored any longer."""
        given, test = {text_key(row.text) for row in rows}, self.target_test
        labels = zip(test.texts, test.labels, strict=True)
        unseen = tuple(UNLABELLED if text_key(text) in given else label for text, label in labels)
        rest = dataclasses.replace(test, labels=unseen)
        return dataclasses.replace(self, target_test=rest, target_labels=(*rows,), whole_test=test)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return class_names(self.sources)

    @cached_property
    def source_test(self) -> Domain:
        return pool(self.source_tests)

    @property
    def texts(self) -> tuple[Text, ...]:
        """Of every side."""
        return self.target_texts + pool([*self.sources, *self.source_tests, self.target_test]).texts

    def positive_label(self, chosen: str = "") -> str | None:
        """The class whose F1 is the score: by default the rarer of two, and none of more."""
        if chosen and chosen not in self.labels:
            raise unknown("data.positive_label", chosen, in_reading_order(self.labels))
        counts = Counter(pool(self.sources).labels)
        rarer = min(reversed(self.labels), key=counts.__getitem__)
        return chosen or (rarer if len(counts) == 2 else None)

    @cached_property
    def checksums(self) -> dict[str, str]:
        labels = self.target_train.labels if self.target_train else ()
        return {
            "source_rows": pool([*self.sources, self.source_test]).checksum(),
            "target_texts": Domain("", self.target_texts, labels).checksum(),
            "scored_target_texts": Domain("", self.target_test.texts, ()).checksum(),
            "scored_target_rows": (self.whole_test or self.target_test).checksum(),
            **({TARGET_LABELS: fingerprint(self.target_labels)} if self.target_labels else {}),
        }


def class_names(sources: Sequence[Domain]) -> tuple[str, ...]:
    """Sorted, so that no file's order of rows decides which probability is whose."""
    return tuple(sorted(set().union(*(source.labels for source in sources))))


def hold_out(
    domains: Sequence[Domain], share: float
) -> tuple[tuple[Domain, ...], tuple[Domain, ...]]:
    """Splits off `share` of the texts of each label in each domain, alike for every seed.

    Copies of a text stay on one side, across domains too. Every label keeps a text to train on.
    """
    held: set[Text] = set()
    kept: set[Text] = set()
    for domain in domains:
        rng = np.random.default_rng(0)
        by_label = defaultdict(set)
        for text, label in zip(domain.texts, domain.labels, strict=True):
            by_label[label].add(text)
        for label in sorted(by_label):
            texts = sorted(by_label[label])
            order = rng.permutation(len(texts))
            held |= {texts[i] for i in order[: round(share * len(texts))]}
            kept.add(texts[order[-1]])
    held -= kept

    def side(domain: Domain, is_held: bool) -> Domain:
        return domain.take(
            row for row, text in enumerate(domain.texts) if (text in held) == is_held
        )

    return tuple(side(d, False) for d in domains), tuple(side(d, True) for d in domains)
