"""What one experiment trains on and is scored on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxuda.config.schema import DataConfig
from jaxuda.data.domains import Domain, pool, read_source, read_target
from jaxuda.data.tables import Table
from jaxuda.errors import UsageError


@dataclass(frozen=True)
class Problem:
    sources: tuple[Domain, ...]
    target_texts: tuple[str, ...]
    source_test: Domain
    target_test: Domain

    @property
    def labels(self) -> tuple[str, ...]:
        return class_names(self.sources)

    def checksums(self) -> dict[str, str]:
        return {
            "source rows": pool([*self.sources, self.source_test]).checksum(),
            "target texts": Domain("", self.target_texts, ()).checksum(),
            "scored target rows": self.target_test.checksum(),
        }


def class_names(sources: Sequence[Domain]) -> tuple[str, ...]:
    """Sorted, so that no file's order of rows decides which probability is whose."""
    return tuple(sorted({label for source in sources for label in source.labels}))


def problem_from_tables(sources: Sequence[Table], target: Table, config: DataConfig) -> Problem:
    """Some source rows are held out to be scored. Every target row is trained on and scored."""
    columns = config.text_column, config.label_column
    labelled = [read_source(table, *columns) for table in sources]
    classes = class_names(labelled)
    if len(classes) < 2:
        raise UsageError(
            f"Every row of {pool(labelled).name} has the label {classes[0]!r}. "
            "A classifier needs two labels or more."
        )
    unlabelled = read_target(target, *columns, classes)
    train, test = zip(*(hold_out(domain, config.holdout) for domain in labelled), strict=True)
    return Problem(train, unlabelled.texts, pool(test), unlabelled)


def hold_out(domain: Domain, share: float) -> tuple[Domain, Domain]:
    """Splits off `share` of each label's texts, alike for every seed.

    Copies of a text stay on one side, and every label keeps a text to train on.
    """
    texts_of: dict[str, set[str]] = defaultdict(set)
    for text, label in zip(domain.texts, domain.labels, strict=True):
        texts_of[label].add(text)
    rng = np.random.default_rng(0)
    held, kept = set(), set()
    for label in sorted(texts_of):
        texts = sorted(texts_of[label])
        order = rng.permutation(len(texts))
        held |= {texts[i] for i in order[: round(share * len(texts))]}
        kept.add(texts[order[-1]])
    held -= kept
    train = [row for row, text in enumerate(domain.texts) if text not in held]
    test = [row for row, text in enumerate(domain.texts) if text in held]
    return domain.take(train), domain.take(test)
