"""A domain's texts and labels."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jaxuda.data.texts import Text

UNLABELLED = ""


@dataclass(frozen=True)
class Domain:
    name: str
    texts: tuple[Text, ...]
    labels: tuple[str, ...]  # UNLABELLED where a text has none.

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Iterable[int]) -> "Domain":
        rows = list(rows)
        texts, labels = tuple(self.texts[i] for i in rows), tuple(self.labels[i] for i in rows)
        return Domain(self.name, texts, labels)

    def labelled(self) -> "Domain":
        return self.take(row for row, label in enumerate(self.labels) if label != UNLABELLED)

    def checksum(self) -> str:
        """Of the content, so that it survives a move or a change of file format."""
        return hashlib.sha256(json.dumps([self.texts, self.labels]).encode()).hexdigest()


def pool(domains: Sequence[Domain]) -> Domain:
    return Domain(
        name=" + ".join(domain.name for domain in domains),
        texts=tuple(text for domain in domains for text in domain.texts),
        labels=tuple(label for domain in domains for label in domain.labels),
    )
