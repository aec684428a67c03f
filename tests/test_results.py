"""The kept results, and the tables that the docs give of them."""

import json
import math
import shutil
from collections import Counter

import pandas as pd
import pytest

from benchmarks.accuracy import auto, drift, labels, shifts
from benchmarks.accuracy.keep import RESULTS, keep
from jaxuda.reports.markup import as_markdown
from jaxuda.reports.tables import sheets
from jaxuda.runs.sweep_report import read_board
from jaxuda.system.run_files import read_record
from tests.support.processes import ROOT

TABLE, CELL = "feuda/small_few_shot", "source_only-apparel-to-MR-seed1"
PART_OF_A_TABLE = RESULTS / "incident_paper"
WHOLE_TABLES = sorted({x.parent for x in RESULTS.glob("*/config.json")} - {PART_OF_A_TABLE})


@pytest.mark.parametrize("kept", WHOLE_TABLES, ids=lambda path: path.name)
def test_the_docs_give_the_table_that_report_writes(kept):
    summary, *by_pair = sheets(read_board(kept))
    [table] = as_markdown([*by_pair, summary][:1]).split("\n\n")[1:2]
    assert table in (ROOT / "docs/results.md").read_text()


def test_the_docs_give_each_run_of_cepcs_table_beside_the_papers_figure():
    page = (ROOT / "docs/results.md").read_text()
    papers = pd.read_csv(ROOT / "jaxuda/reports/published/incident.csv", index_col="pair")
    runs = [json.loads(path.read_text()) for path in PART_OF_A_TABLE.glob("*/metrics.json")]
    assert runs
    for run in runs:
        target, positive = run["target"], run["target"]["labels"]["positive"]
        scores = target["f1"], positive["precision"], positive["recall"]
        f1, *others = (f"{100 * score:.1f}" for score in (*scores, target["average_precision"]))
        cells = run["pair"], run["variant"], f1, papers.at[run["pair"], run["variant"]], *others
        assert f"| {' | '.join(map(str, cells))} |" in page


def test_the_docs_give_the_scores_of_feudas_table_over_the_seeds_that_are_paired():
    page = (ROOT / "docs/results.md").read_text()
    kept = RESULTS / "gpt2_paper"
    paired = [path.name.removeprefix("feuda-") for path in kept.glob("feuda-seed*")]
    for method, name in {"source_only": "Source-only", "feuda": "FEUDA"}.items():
        paths = (kept / f"{method}-{seed}/metrics.json" for seed in paired)
        seeds = pd.DataFrame(json.loads(path.read_text())["target"] for path in paths)
        means = 100 * seeds[["accuracy", "f1", "average_precision"]].mean()
        assert f"| {name} | {' | '.join(f'{mean:.1f}' for mean in means)} |" in page


def test_a_run_is_kept_only_if_it_ran_with_the_tables_settings(tmp_path):
    cell = shutil.copytree(RESULTS / "small_few_shot" / CELL, tmp_path / "part" / CELL)
    kept = keep(TABLE, [cell.parent], tmp_path / "results")
    assert [path.parent.name for path in kept.glob("*/metrics.json")] == [CELL]
    assert read_record(kept).config.sweep.seeds == (1,)

    record = json.loads((cell / "config.json").read_text())
    record["config"]["train"]["steps"] += 1
    (cell / "config.json").write_text(json.dumps(record))
    with pytest.raises(SystemExit, match="was not run with the settings"):
        keep(TABLE, [cell.parent], tmp_path / "results")


def test_the_docs_give_the_drift_table_as_its_cells_have_it():
    cells = pd.DataFrame(json.loads(path.read_text()) for path in RESULTS.glob("drift/*.json"))
    page = (ROOT / "docs/results.md").read_text().replace("\N{MINUS SIGN}", "-").replace("**", "")
    scores = drift.gains(cells).filter(regex="^(?!.* over live)")
    for table in (drift.shares(cells)[["stroke,even", "cough,even", "MR,even", "warned"]], scores):
        for line in table.to_numpy():
            assert " ".join(f"| {' | '.join(line)} |".split()) in page


def test_the_docs_give_autos_table_as_its_cells_have_it():
    page = (ROOT / "docs/results.md").read_text().replace("\N{MINUS SIGN}", "-")
    table = auto.table([*shifts.REPORTED], RESULTS / "auto")
    assert "of 16" in table
    assert table in page


def test_the_docs_give_the_labels_table_as_its_cells_have_it():
    page = (ROOT / "docs/results.md").read_text().replace("\N{MINUS SIGN}", "-")
    table = labels.table([*shifts.REPORTED], RESULTS / "labels")
    assert "of 16" in table
    assert table in page


def test_a_folder_of_sets_gives_a_task_for_each_domain_with_no_text_twice(tmp_path):
    (tmp_path / "shops").mkdir()
    for name in "abc":
        texts = ["The same in all", *(f"{name} {number}" for number in range(29))]
        rows = pd.DataFrame({"text": texts, "label": ["up", "down"] * 15})
        rows.to_csv(tmp_path / f"shops/{name}.csv", index=False)
    first, *others = map(shifts.read_shift, shifts.task_names([str(tmp_path)]))
    assert (first.name, len(others)) == ("shops-a", 2)
    sides = [*first.sources, first.target, first.unseen]
    assert [*map(len, sides)] == [29, 29, 20, 10]
    assert len({text for side in sides for text in side.texts}) == 88
    kept, whole = (Counter(side.labels) for side in (first.skewed_target, first.target))
    [cut] = whole - kept
    assert kept[cut] == math.ceil(whole[cut] / 4)
