"""Measures a run on a random sample of target rows that someone has labelled."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxuda.config.freeze import freeze
from jaxuda.config.layers import override
from jaxuda.config.schema import Config
from jaxuda.config.templates import text_columns
from jaxuda.data.batches.examples import label_indices
from jaxuda.data.domains import Domain, Text, in_reading_order, parts
from jaxuda.data.files.columns import find_text_columns, read_texts
from jaxuda.data.files.reading import ReadOptions
from jaxuda.data.files.sheets import COLUMNS, read_sheet, row_id
from jaxuda.data.files.tables import as_table
from jaxuda.data.loading import BENCHMARKS, load_problem, read_scored
from jaxuda.errors import UsageError, by_suffix, number_of
from jaxuda.evaluation import intervals
from jaxuda.evaluation.measurement import Probabilities, measure
from jaxuda.reports.audit_sheet import SHEET_WRITERS
from jaxuda.reports.measured import with_measured
from jaxuda.system import integrity, run_files
from jaxuda.system.storage import write_json, write_whole

logger = logging.getLogger(__name__)


class _Predictions(NamedTuple):
    folder: Path
    labels: list[str]
    positive: str | None
    probabilities: Probabilities
    target: str  # The checksum of the texts that it predicted.
    trained: dict[int, str]  # The rows whose texts it trained on, with their labels.

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.labels.index(self.positive)


def write_sample(
    folder: Path, output: Path, rows: int, seed: int, target: Any = None, changes: Any = None
) -> int:
    """Returns the number of rows written.

    `target` is the target's table, or where it is now. `changes` are keys that say how it is read.
    """
    write, run = by_suffix(output, SHEET_WRITERS), _read_predictions(folder)
    if output.exists():
        raise UsageError(f"{output} exists, and may hold someone's labels. Name a new file.")
    texts = _target_texts(run, target, changes or {})
    order = np.random.default_rng(abs(seed)).permutation(len(texts))
    order = order[~np.isin(order, [*run.trained])]
    if not len(order):
        raise UsageError(f"{folder} trained on every row of its target, so none can measure it.")
    if run.trained:
        trained = number_of(len(run.trained), "row", "rows")
        logger.warning("The sample leaves out %s that trained the model.", trained)
    drawn = enumerate(order[:rows].tolist(), start=1)
    lines = [(row_id(run.target, x, turn), "\n\n".join(parts(texts[x]))) for turn, x in drawn]
    write_whole(output, write(lines, in_reading_order(run.labels)))
    return len(lines)


def score_sample(folder: Path, sheet: Any, rival: Path | None = None) -> dict[str, Any]:
    """`sheet` is a file or a table. The run's folder keeps what was measured."""
    run = _read_predictions(folder)
    runs = [run, *([_read_predictions(rival)] if rival else [])]
    if (runs[-1].target, runs[-1].labels) != (run.target, run.labels):
        raise UsageError(f"{rival} has another target or other labels than {folder}.")
    table = as_table(sheet, "The sheet", COLUMNS, ReadOptions(COLUMNS))
    given, skipped = read_sheet(table, run.target, len(run.probabilities), run.labels)
    trained = {row: label for one in runs for row, label in one.trained.items()}
    if not (labels := {row: label for row, label in given.items() if row not in trained}):
        raise UsageError(
            f"Every labelled row of {table.name} trained the model, so they cannot measure it. "
            "Label a new sample, which audit --output writes."
        )
    if left_out := len(given) - len(labels):
        why = "labelled row is left out, as it", "labelled rows are left out, as they"
        logger.warning("%s trained the model.", number_of(left_out, *why))
    if skipped:
        logger.warning(
            "%s skipped. If skipped rows are the hard ones, the scores are too high.",
            number_of(skipped, "row was", "rows were"),
        )
    rows, truth = np.array([*labels]), label_indices([*labels.values()], run.labels)
    if run.positive_index is None:
        _warn_of_rare(truth, run.labels)

    found: dict[str, Any] = {"rows": len(rows), "left_out": left_out, "f1_of": run.positive}
    found["runs"] = [_measured(one, given, trained) for one in runs]
    if rival:
        found |= _comparison(truth, rows, runs, run.positive_index)
    own = _measured(run, given, run.trained) if rival else found["runs"][0]
    _keep(folder, own | {"left_out": len(given) - own["rows"], "skipped": skipped})
    return found


def _measured(
    run: _Predictions, given: Mapping[int, str], trained: Mapping[int, str]
) -> dict[str, Any]:
    """Rows that trained a model count in no score, and in the shares with their known labels."""
    rows = [row for row in given if row not in trained]
    truth = label_indices([given[row] for row in rows], run.labels)
    known = label_indices([given.get(*one) for one in trained.items()], run.labels)
    every = run.probabilities
    sampled, others = every[rows], np.delete(every, [*rows, *trained], axis=0)
    predicted = sampled.argmax(axis=1), others.argmax(axis=1)
    shares = intervals.shares(truth, *predicted, len(run.labels), known=known)
    found = measure(truth, sampled, every, shares, run.labels, run.positive_index)
    return {"folder": str(run.folder)} | found


def _warn_of_rare(truth: np.ndarray, labels: Sequence[str]) -> None:
    if (rare := intervals.rare(truth, len(labels))).any():
        logger.warning(
            "The interval of macro-F1 is wide, as %s under %d rows in the sample: %s",
            number_of(rare.sum(), "label has", "labels have"),
            intervals.FEWEST_ROWS,
            in_reading_order(labels[index] for index in np.flatnonzero(rare).tolist())[:20],
        )


def _comparison(
    truth: np.ndarray, rows: np.ndarray, runs: Sequence[_Predictions], positive: int | None
) -> dict[str, Any]:
    ours, theirs = (one.probabilities[rows].argmax(axis=1) for one in runs)
    gaps = {
        "accuracy": intervals.accuracy_difference(truth, ours, theirs),
        "f1": intervals.f1_difference(truth, ours, theirs, len(runs[0].labels), positive),
    }
    first, second = (str(one.folder) for one in runs)
    return {
        "difference": {name: gap._asdict() for name, gap in gaps.items()},
        "better": {
            name: first if gap.low > 0 else second if gap.high < 0 else None
            for name, gap in gaps.items()
        },
    }


def _keep(folder: Path, measured: dict[str, Any]) -> None:
    try:
        write_json(folder / run_files.AUDIT, measured)
        if integrity.is_whole_page(page := folder / run_files.PAGE):
            write_whole(page, with_measured(page.read_bytes().decode(), measured).encode())
            logger.info("%s now opens with what was measured.", page)
    except UsageError as error:  # A folder that is read-only can still be measured.
        logger.warning("%s Its report is left as it was.", error)


def _read_predictions(folder: Path) -> _Predictions:
    record, metrics = run_files.read_finished(folder), integrity.read_metrics(folder)
    if not (path := folder / run_files.PREDICTIONS).exists():
        raise UsageError(f"{path} does not exist. The run's training command writes it again.")
    predicted = metrics["data"].get("test", metrics["data"]["target"])
    if integrity.has_cut_predictions(folder, predicted["rows"]):
        raise integrity.damaged(path)
    with path.open("rb") as file:
        table = pd.read_csv(file, keep_default_na=False).sort_values("row").filter(regex="^p_")
    labels = [column.removeprefix("p_") for column in table]
    target = record.checksums["scored_target_texts"]
    trained = dict(zip(*(metrics.get(f"trained_{x}", ()) for x in ("rows", "labels")), strict=True))
    return _Predictions(folder, labels, metrics["f1_of"], table.to_numpy(), target, trained)


def _target_texts(run: _Predictions, given: Any, changes: Any) -> tuple[Text, ...]:
    config = freeze(override(run_files.read_record(run.folder).config, changes))
    hint = "Give the target as it was in training: with --input, or in Python with target=."
    try:
        texts = _read_target(config, run.labels, given)
    except UsageError as error:
        raise UsageError(f"{error} {hint}") from error
    if Domain("", texts, ()).checksum() != run.target:
        name = given if isinstance(given, str) else config.data.test or config.data.target
        raise UsageError(f"The texts of {name} are not those of {run.folder}. {hint}")
    return texts


def _read_target(config: Config, labels: Sequence[str], given: Any) -> tuple[Text, ...]:
    columns = text_columns(config)
    if not isinstance(given, str | None):
        table = as_table(given, "The target", (*columns, config.data.label_column))
        wanted = config.data.target_text_column or columns[0], *columns[1:]
        return read_texts(table, find_text_columns(table, wanted, True, []))
    place = given or config.data.test or config.data.target
    data = dataclasses.replace(config.data, target=place, target_labels=())
    if data.benchmark and not (data.test or (given and data.benchmark not in BENCHMARKS)):
        own = dataclasses.replace(data, target=config.data.target)
        return load_problem(dataclasses.replace(config, data=own, start_from="")).target_test.texts
    return read_scored(place, data, columns, labels)[0].texts
