"""The few target rows that a user labelled to train on: from sheets, tables and earlier runs."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxuda.config.schema import Config
from jaxuda.data.domains import from_parts, parts
from jaxuda.data.files import sheets
from jaxuda.data.files.columns import named
from jaxuda.data.files.reading import ReadOptions
from jaxuda.data.files.tables import Table, as_table, read_options
from jaxuda.data.files.to_problem import DomainReader
from jaxuda.data.problem import TARGET_LABELS, LabelledRow, Problem
from jaxuda.errors import UsageError
from jaxuda.system import integrity, run_files
from jaxuda.system.storage import as_folder, write_json

_MOST_SKIPPED = 0.2  # Of a sheet's rows down to its last label. More looks like picking.


def with_target_labels(
    problem: Problem, config: Config, columns: tuple[str, ...], tables: Mapping[str, Any]
) -> Problem:
    """Those of `start_from` come first. `tables` has, by name, the ones that are in memory."""
    notes: list[str] = []
    rows = _of_run(as_folder(config.start_from), problem, notes) if config.start_from else []
    for name in config.data.target_labels:
        given = _of_table(tables.get(name, name), name, problem, config, columns, notes)
        # A later label corrects an earlier one, and leaves a random row random.
        texts, drawn = {row.text for row in given}, {row.text for row in rows if row.is_random}
        rows = [row for row in rows if row.text not in texts]
        rows += [row._replace(is_random=row.is_random or row.text in drawn) for row in given]
    problem = dataclasses.replace(problem, notes=(*problem.notes, *notes))
    return problem.with_target_labels(rows) if rows else problem


def write_target_labels(folder: Path, problem: Problem) -> None:
    """For a run that starts from this one."""
    rows = [row._asdict() | {"text": parts(row.text)} for row in problem.target_labels]
    write_json(folder / run_files.TARGET_LABELS, {"rows": rows})


def _of_run(folder: Path, problem: Problem, notes: list[str]) -> list[LabelledRow]:
    if not (folder / run_files.CONFIG).exists():  # It may be gone once its work is taken up.
        return []
    checksums = run_files.read_record(folder).checksums
    if TARGET_LABELS not in checksums:
        return []
    if checksums["scored_target_texts"] != problem.checksums["scored_target_texts"]:
        notes.append(f"{folder} has another target, so its target labels are not used.")
        return []
    if (found := integrity.json_object(path := folder / run_files.TARGET_LABELS, "rows")) is None:
        raise integrity.damaged(path)
    rows = [LabelledRow(from_parts(x["text"]), x["label"], x["is_random"]) for x in found["rows"]]
    if strangers := {row.label for row in rows} - set(problem.labels):
        raise UsageError(f"{folder} trained on the label {min(strangers)!r}, which no source has.")
    notes.append(f"The {len(rows)} target labels that {folder} trained on are used again.")
    return rows


def _of_table(
    value: Any,
    name: str,
    problem: Problem,
    config: Config,
    columns: tuple[str, ...],
    notes: list[str],
) -> list[LabelledRow]:
    data, stated = config.data, config.target_labels.random
    places, sheet = (*columns, data.label_column), None
    # The keys that say how the source's files are read say nothing of a sheet that audit wrote.
    with contextlib.suppress(UsageError):
        sheet = as_table(value, name, places, ReadOptions(sheets.COLUMNS))
    if sheet and sheets.is_sheet(sheet):
        return _of_sheet(sheet, problem, stated, notes)

    table = as_table(value, name, places, read_options(data, columns))
    if not any(named(file, data.target_text_column) for file in table.each):
        data = dataclasses.replace(data, target_text_column="")
    reader = DomainReader(data, columns, [table])
    whole = reader.target(table, problem.labels)
    if not len(found := whole.labelled()):
        raise UsageError(
            f"{name} has no labels in a column {data.label_column!r}. "
            f"Its columns are {list(table.each[0].columns)[:50]}."
        )
    notes += reader.reading_notes
    if len(found) < len(whole):
        notes.append(f"{name}: {len(whole) - len(found)} rows with no label are not used.")
    known = {*problem.target_texts, *problem.target_test.texts}
    if others := sum(text not in known for text in found.texts):
        notes.append(f"{name}: {others} of {len(found)} labelled texts are not in the target.")
    return [LabelledRow(*row, bool(stated)) for row in zip(found.texts, found.labels, strict=True)]


def _of_sheet(
    table: Table, problem: Problem, stated: bool | None, notes: list[str]
) -> list[LabelledRow]:
    texts, target = problem.target_test.texts, problem.checksums["scored_target_texts"]
    labels, skipped = sheets.read_sheet(table, target, len(texts), problem.labels)
    is_random = skipped <= _MOST_SKIPPED * (skipped + len(labels)) if stated is None else stated
    notes += table.notes
    if skipped and stated is None:
        outcome = (
            "If those are the hard ones, the estimated scores are too high."
            if is_random
            else "So the rest do not count as a random sample. If the sheet was only sorted, "
            "set target_labels.random=true."
        )
        notes.append(f"{table.name}: {skipped} rows were skipped. {outcome}")
    return [LabelledRow(texts[row], label, is_random) for row, label in labels.items()]
