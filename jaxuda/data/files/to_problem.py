"""From a user's tables to the labelled sources and the unlabelled target."""

import dataclasses
import re
from collections.abc import Collection, Sequence

from jaxuda.config.schema import DataConfig
from jaxuda.data.domains import UNLABELLED, Domain, Text, parts, pool
from jaxuda.data.files import columns as finding
from jaxuda.data.files.columns import cells_of, label_key, named, require, spellings
from jaxuda.data.files.headers import LABEL_NAMES, folded
from jaxuda.data.files.reading import MOST_CLASSES
from jaxuda.data.files.tables import Table
from jaxuda.data.problem import Problem, class_names, hold_out
from jaxuda.errors import UsageError

_NO_LABEL = "-1"  # How many data sets mark a hidden label.
_FLAG = re.compile(r"-?\d+|true|false|yes|no|y|n")  # What an unrelated column may hold too.


def problem_from_tables(
    sources: Sequence[Table], target: Table, config: DataConfig, columns: tuple[str, ...]
) -> Problem:
    """Some source rows are held out to be scored. Every target row is trained on and scored."""
    notes: list[str] = []
    labelled = read_sources(sources, columns, config, notes)
    unlabelled, found = read_target(target, columns, config, check_classes(labelled), notes)
    if not found[0].isdigit():  # A place in a file with no header says nothing of the next file.
        columns = found
    train, test = hold_out(labelled, config.holdout)
    return Problem(train, unlabelled.texts, test, unlabelled, columns=columns, notes=tuple(notes))


def check_classes(sources: Sequence[Domain]) -> tuple[str, ...]:
    if len(classes := class_names(sources)) < 2:
        raise UsageError(
            f"Every row of {pool(sources).name} has the label {classes[0]!r}. "
            "A classifier needs two labels or more."
        )
    return classes


def read_sources(
    tables: Sequence[Table], columns: Sequence[str], config: DataConfig, notes: list[str]
) -> list[Domain]:
    """One for each table or, with `data.domain_column`, for each of its values."""
    domains = [part for table in tables for part in _read_source(table, columns, config, notes)]
    spelt = spellings((label for domain in domains for label in domain.labels), notes)
    if (count := len(set(spelt.values()))) > MOST_CLASSES:
        raise UsageError(
            f"The source has {count:,} different labels, and the limit is {MOST_CLASSES:,}. "
            "Is it the right column? Name another with --config.data.label_column=NAME."
        )
    return [dataclasses.replace(d, labels=tuple(map(spelt.__getitem__, d.labels))) for d in domains]


def _read_source(
    table: Table, wanted: Sequence[str], config: DataConfig, notes: list[str]
) -> list[Domain]:
    notes += table.notes
    columns = finding.find_text_columns(table, wanted, wanted[0] == DataConfig.text_column, notes)
    splits = [require(table, name, "domain_column") for name in [config.domain_column] if name]
    guess = config.label_column == DataConfig.label_column
    candidates = finding.label_candidates(table, [*columns, *splits]) if guess else []
    label_column = require(table, config.label_column, "label_column", candidates)
    if label_column in columns:
        raise UsageError(f"{table.name} has no column of texts beside {label_column!r}.")
    if not named(table, config.label_column):
        notes.append(f"{table.name}: the labels are read from the column {label_column!r}.")

    texts, labels = _nonempty_texts(table, columns), cells_of(table, label_column)
    rows = [i for i, text in enumerate(texts) if "".join([*parts(text), labels[i]]).strip()]
    if len(rows) < len(texts):
        notes.append(
            f"{table.name}: {len(texts) - len(rows)} rows with no text or label are skipped."
        )
    for kind, column in (("label", label_column), *(("domain", split) for split in splits)):
        cells = cells_of(table, column)
        if missing := [row for row in rows if not cells[row].strip()]:
            raise UsageError(
                f"{table.name} has {len(missing)} rows with no {kind}, the first of them "
                f"data row {missing[0] + 1}. Fill them in, or remove them."
            )
    whole = Domain(table.name, texts, tuple(labels))
    if not splits:
        return [whole.take(rows)]
    values = cells_of(table, splits[0])
    spelt, members = spellings((values[row] for row in rows), notes), dict[str, list[int]]()
    for row in rows:
        members.setdefault(spelt[values[row]], []).append(row)
    if len(members) > MOST_CLASSES:
        raise UsageError(f"data.domain_column has over {MOST_CLASSES:,} different values.")
    return [dataclasses.replace(whole.take(members[name]), name=name) for name in sorted(members)]


def read_target(
    table: Table,
    wanted: Sequence[str],
    config: DataConfig,
    classes: Sequence[str],
    notes: list[str],
) -> tuple[Domain, tuple[str, ...]]:
    """And its columns of text. It needs no labels: any that it has only score the predictions."""
    notes += table.notes
    own = config.target_text_column
    wanted = [own or wanted[0], *wanted[1:]]
    columns = finding.find_text_columns(table, wanted, not own, notes, "target_text_column")
    texts, known = _nonempty_texts(table, columns), {label_key(label): label for label in classes}

    label_column = named(table, config.label_column) or _guess_labels(table, columns, known, notes)
    found = _keys(table, label_column) if label_column else [UNLABELLED] * len(texts)
    if _NO_LABEL not in known or set(found) <= {_NO_LABEL, UNLABELLED}:
        known[_NO_LABEL] = UNLABELLED
    known[UNLABELLED] = UNLABELLED
    for row, key in enumerate(found):
        if key not in known:
            label = table.columns[str(label_column)][row]
            raise UsageError(
                f"{table.name}, data row {row + 1}: the label {label!r} is not among the source's, "
                f"{list(classes)[:50]}. Correct it or empty it: a target needs no labels."
            )
    return Domain(table.name, texts, tuple(map(known.__getitem__, found))), columns


def read_test(
    table: Table,
    wanted: Sequence[str],
    config: DataConfig,
    classes: Sequence[str],
    notes: list[str],
) -> Domain:
    """Rows that are only scored. Their texts may be in the target's column or the sources'."""
    if config.target_text_column and not named(table, config.target_text_column):
        config = dataclasses.replace(config, target_text_column="")
    test, _ = read_target(table, wanted, config, classes, notes)
    if not any(test.labels):
        raise UsageError(
            f"{table.name} is a test file, but has no labels in a column {config.label_column!r}. "
            f"Its columns are {list(table.columns)[:50]}. To label a file, use predict."
        )
    return test


def _guess_labels(
    table: Table, texts: Sequence[str], classes: Collection[str], notes: list[str]
) -> str | None:
    """A target's column of another name that holds the source's labels, and nothing else."""
    fitting = []
    for column in (c for c in finding.label_candidates(table, texts) if _is_flat(table, c)):
        values = set(_keys(table, column)) - {UNLABELLED, _NO_LABEL}
        strangers, unused = values - set(classes), f"{table.name} is not scored against {column!r}"
        if not values or strangers == values:
            continue
        if strangers:
            notes.append(f"{unused}, where {min(strangers)!r} is not among the source's labels.")
        elif folded(column) not in LABEL_NAMES and all(map(_FLAG.fullmatch, values)):
            notes.append(f"{unused}. If that holds its labels, name it as data.label_column does.")
        else:
            fitting.append(column)
    if len(fitting) != 1:
        return None
    notes.append(f"{table.name} is scored against the labels in its column {fitting[0]!r}.")
    return fitting[0]


def _keys(table: Table, column: str) -> list[str]:
    return [*map(label_key, cells_of(table, column))]


def _is_flat(table: Table, column: str) -> bool:
    return not any(isinstance(cell, list | dict | bytes) for cell in table.columns[column])


def _nonempty_texts(table: Table, columns: Sequence[str]) -> tuple[Text, ...]:
    texts = finding.read_texts(table, columns)
    for index, column in enumerate(columns):
        if not any(parts(text)[index].strip() for text in texts):
            raise UsageError(f"{table.name} has no text in its column {column!r}.")
    return texts
