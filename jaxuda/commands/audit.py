"""Measures a run on a random sample of target rows that someone has labelled. Needs no JAX."""

import dataclasses
import logging
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxuda.config.schema import Config
from jaxuda.config.templates import text_columns
from jaxuda.data.domains import Domain, Text, in_reading_order, parts
from jaxuda.data.files.columns import cells_of, named
from jaxuda.data.files.labels import label_key
from jaxuda.data.files.reading import ReadOptions
from jaxuda.data.files.tables import read_table
from jaxuda.data.loading import BENCHMARKS, load_problem, read_scored
from jaxuda.errors import UsageError, by_suffix
from jaxuda.evaluation import intervals
from jaxuda.reports.audit_sheet import COLUMNS, ID, LABEL, SHEET_WRITERS
from jaxuda.system import integrity, run_files
from jaxuda.system.storage import write_whole

logger = logging.getLogger(__name__)


class _Predictions(NamedTuple):
    folder: Path
    labels: list[str]
    positive: str | None
    predicted: np.ndarray
    target: str  # The checksum of the texts that it predicted.


def write_sample(folder: Path, output: Path, rows: int, seed: int, moved: str | None) -> int:
    """Returns the number of rows written. `moved` says where the target's file is now."""
    write, run = by_suffix(output, SHEET_WRITERS), _read_predictions(folder)
    if output.exists():
        raise UsageError(f"{output} exists, and may hold someone's labels. Name a new file.")
    texts = _target_texts(run, moved)
    chosen = np.random.default_rng(abs(seed)).permutation(len(texts))[:rows].tolist()
    lines = [(_row_id(run, row), "\n\n".join(parts(texts[row]))) for row in chosen]
    write_whole(output, write(lines, in_reading_order(run.labels)))
    return len(lines)


def score_sample(folder: Path, sheet: str, rival: Path | None = None) -> dict[str, Any]:
    run = _read_predictions(folder)
    runs = [run, *([_read_predictions(rival)] if rival else [])]
    if (runs[-1].target, runs[-1].labels) != (run.target, run.labels):
        raise UsageError(f"{rival} has another target or other labels than {folder}.")
    rows, truth = _read_sheet(run, sheet)
    classes = len(run.labels), None if run.positive is None else run.labels.index(run.positive)
    if run.positive is None and (rare := intervals.rare(truth, len(run.labels))).any():
        logger.warning(
            "The interval of macro-F1 is wide, as %d labels have under %d rows in the sample: %s",
            rare.sum(),
            intervals.FEWEST_ROWS,
            in_reading_order(run.labels[index] for index in np.flatnonzero(rare))[:20],
        )
    answers = [one.predicted[rows] for one in runs]
    found: dict[str, Any] = {"rows": len(rows), "f1_of": run.positive, "runs": []}
    for one, predicted in zip(runs, answers, strict=True):
        accuracy = intervals.accuracy(truth, predicted)._asdict()
        f1 = intervals.f1(truth, predicted, *classes)._asdict()
        found["runs"].append({"folder": str(one.folder), "accuracy": accuracy, "f1": f1})
    if rival:
        gaps = {
            "accuracy": intervals.accuracy_difference(truth, answers[0], answers[1]),
            "f1": intervals.f1_difference(truth, answers[0], answers[1], *classes),
        }
        found["difference"] = {name: gap._asdict() for name, gap in gaps.items()}
        found["better"] = {
            name: str(folder) if gap.low > 0 else str(rival) if gap.high < 0 else None
            for name, gap in gaps.items()
        }
    return found


def _read_predictions(folder: Path) -> _Predictions:
    record, metrics = run_files.read_finished(folder), integrity.read_metrics(folder)
    if not (path := folder / run_files.PREDICTIONS).exists():
        raise UsageError(f"{path} does not exist. The run's training command writes it again.")
    if integrity.has_cut_predictions(folder, _predicted_rows(record.config, metrics)):
        raise integrity.damaged(path)
    with path.open("rb") as file:
        table = pd.read_csv(file, keep_default_na=False).filter(regex="^p_")
    labels = [column.removeprefix("p_") for column in table]
    predicted, target = table.to_numpy().argmax(axis=1), record.checksums["scored_target_texts"]
    return _Predictions(folder, labels, metrics["f1_of"], predicted, target)


def _predicted_rows(config: Config, metrics: Mapping[str, Any]) -> int:
    """0.1.0 did not count a benchmark's test rows, but all of them have labels."""
    data = metrics["data"]
    if "test" in data or config.data.benchmark not in BENCHMARKS:
        return data.get("test", data["target"])["rows"]
    return metrics.get("target", {}).get("rows", 0)


def _target_texts(run: _Predictions, moved: str | None) -> tuple[Text, ...]:
    config = run_files.read_record(run.folder).config
    data = dataclasses.replace(config.data, target=moved or config.data.test or config.data.target)
    hint = "Give the target's file, as it was in training, with --input."
    try:
        if data.benchmark and not (data.test or (moved and data.benchmark not in BENCHMARKS)):
            texts = load_problem(config).target_test.texts
        else:
            texts = read_scored(data.target, data, text_columns(config), run.labels)[0].texts
    except UsageError as error:
        raise UsageError(f"{error} {hint}") from error
    if Domain("", texts, ()).checksum() != run.target:
        raise UsageError(f"The texts of {data.target} are not those of {run.folder}. {hint}")
    return texts


def _row_id(run: _Predictions, row: int) -> str:
    """Check digits tie it to this target. Letters keep a spreadsheet from making it a number."""
    return f"r{row}-{zlib.crc32(f'{run.target} {row}'.encode()) % 2**20:05x}"


def _read_sheet(run: _Predictions, sheet: str) -> tuple[np.ndarray, np.ndarray]:
    table = read_table(sheet, ReadOptions(COLUMNS))
    columns = [named(table, name) for name in (ID, LABEL)]
    if not all(columns):
        raise UsageError(
            f"{sheet} needs the columns {ID} and {LABEL}, as audit --output wrote them."
        )
    ids, given = ([cell.strip() for cell in cells_of(table, str(column))] for column in columns)
    classes = {label_key(label): index for index, label in enumerate(run.labels)}
    truth: dict[int, int] = {}
    for place, (name, label) in enumerate(zip(ids, given, strict=True), start=1):
        if label:
            row, where = _row_of(run, name), f"{sheet}, data row {place}"
            if row is None or row in truth:
                cause = "is no row of this run's target" if row is None else "comes twice"
                raise UsageError(f"{where}: the id {name!r} {cause}.")
            truth[row] = _class_of(label, classes, run.labels, where)
    if not truth:
        raise UsageError(f"{sheet} has no labels yet. Fill in its column {LABEL!r}.")
    last = max(place for place, label in enumerate(given, start=1) if label)
    if skipped := sum(map(bool, ids[:last])) - len(truth):
        logger.warning(
            "%d rows were skipped. If those are the hard ones, the scores are too high.", skipped
        )
    return np.array(list(truth)), np.array(list(truth.values()))


def _row_of(run: _Predictions, name: str) -> int | None:
    digits = name[1:].partition("-")[0]
    is_ours = digits.isdecimal() and int(digits) < len(run.predicted)
    return int(digits) if is_ours and _row_id(run, int(digits)) == name else None


def _class_of(label: str, classes: Mapping[str, int], labels: Sequence[str], where: str) -> int:
    for key in map(label_key, (label, label.removeprefix("'"))):
        if key in classes:
            return classes[key]
    raise UsageError(f"{where}: {label!r} is none of the labels, {in_reading_order(labels)[:50]}.")
