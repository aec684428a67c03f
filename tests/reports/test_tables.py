import io
import itertools
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.image import imread

import jaxuda
from jaxuda.config.freeze import freeze
from jaxuda.config.sweep import runs_of
from jaxuda.errors import UsageError
from jaxuda.reports import tables
from jaxuda.reports.markup import Sheet, as_csv, as_latex, as_markdown
from jaxuda.reports.plots import figures
from jaxuda.reports.published import published
from jaxuda.reports.scoreboard import Arm, Entry, Scoreboard
from jaxuda.runs.sweep_report import write_report

BASE, OURS, BOUND = Arm("source_only"), Arm("ours"), Arm("oracle", upper_bound=True)
HOSTILE = r"=_a*|<b>[x](y) $\frac{ & 5% #^~"


def board(arms=(BASE, OURS, BOUND), pairs="abc", failed=(), baseline="source_only"):
    rng, entries = np.random.default_rng(0), []
    for (lift, arm), pair, seed in itertools.product(enumerate(arms), pairs, range(3)):
        scores = {"source": rng.normal(90), "target": rng.normal(70 + 5 * lift, 2)}
        is_lost = (arm, pair, seed) in failed
        entries.append(
            Entry(arm, pair, seed, *(("failed", {}) if is_lost else ("finished", scores)))
        )
    return Scoreboard(entries, "accuracy", baseline)


def read(records):
    return pd.read_csv(io.StringIO(as_csv(records)))


def test_the_statistics_match_pandas_with_a_failed_run_left_out_of_both_sides():
    found = board(failed=[(OURS, "b", 1)])
    runs, table = read(tables.run_records(found)), read(tables.table_records(found))
    expected = runs.groupby(["method", "pair"], sort=False).target.agg(["mean", "std"])
    np.testing.assert_allclose(
        table.dropna(subset="pair")[["target_mean", "target_std"]], expected, 1e-3
    )

    wide = runs.pivot(index=["pair", "seed"], columns="method", values="target")
    gaps = (wide.ours - wide.source_only).groupby("pair").mean()
    [mean] = table[table.pair.isna() & (table.method == "ours")].itertuples()
    assert mean.target_mean == pytest.approx(expected["mean"]["ours"].mean(), 1e-5)
    assert mean.target_std == pytest.approx(wide.ours.unstack()[[0, 2]].mean().std(), 1e-3)
    assert (mean.difference, mean.wins) == (pytest.approx(gaps.mean(), 1e-4), (gaps > 0).sum())
    assert mean.high - mean.difference == pytest.approx(4.303 * gaps.sem(), 1e-3)
    assert (mean.finished, mean.failed) == (8, 1)


def test_an_upper_bound_is_marked_and_never_the_best():
    for sheet in tables.sheets(board())[:2]:
        assert "oracle †" in itertools.chain(*sheet.rows)
        assert tables.UPPER_BOUND in sheet.notes
        assert all("ours" in (sheet.rows[i][0], sheet.rows[0][j]) for i, j in sheet.bold)
        assert sheet.bold


def test_no_mean_is_given_over_some_of_the_pairs():
    found = board(failed=[(OURS, "b", seed) for seed in range(3)])
    assert found.spread(OURS, "target") is None
    _, _, target, difference, *_ = tables.sheets(found)[0].rows[2]
    assert (target, difference.endswith("(2 of 3 pairs)")) == ("- (3 failed)", True)


def test_a_method_meets_the_baseline_at_its_own_settings_or_the_one_that_is_named():
    arms = [Arm(m, (("k", k),)) for m in ("source_only", "ours") for k in ("1", "2")]
    assert [*map(board(arms).rival, arms)] == [None, None, *arms[:2]]
    assert [*map(board(arms, baseline="ours, k=2").rival, arms)] == [arms[3]] * 3 + [None]
    assert [*map(board(arms, baseline="k=1").rival, arms)] == [None, arms[0], None, arms[2]]
    pinned = Arm("pinned", fixed=(("k", "2"),))
    assert board([*arms, pinned]).rival(pinned) == arms[1]
    masked = [arm._replace(masked=words) for arm in (BASE, OURS) for words in ("", "random")]
    assert [*map(board(masked).rival, masked)] == [None, masked[0], *masked[:2]]
    with pytest.raises(UsageError, match="Did you mean 'ours'"):
        board(arms, baseline="our")


def test_a_name_stays_text_in_every_format():
    sheet = Sheet("t", [["name"], [HOSTILE]], frozenset({(1, 0)}))
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(as_markdown([sheet]))
    cell = [token for token in tokens if token.type == "inline"][-1].children
    assert [t.content for t in cell if t.content] == [HOSTILE]
    assert r"\$\textbackslash{}frac\{ \& 5\% \#" in as_latex(sheet)
    assert as_csv([{"name": HOSTILE, "value": "-1"}]).splitlines()[1] == f"'{HOSTILE},-1"


def test_each_kind_of_figure_is_drawn_whatever_the_names():
    settings = itertools.product([("rate", "0.1"), ("rate", "10")], [("model", HOSTILE)])
    arms = [BASE, *(Arm(HOSTILE[1:], one) for one in settings)]
    arms[2] = arms[2]._replace(upper_bound=True)
    drawn = figures(board(arms, ["a", HOSTILE], failed=[(arms[1], "a", s) for s in range(3)]))
    names = {"scores", "pairs", "differences", "by_rate", "by_model"}
    assert drawn.keys() == {f"{name}.png" for name in names}
    assert all(imread(io.BytesIO(png)).std() > 0.05 for png in drawn.values())


def beside_the_paper(metric="f1"):
    arms = Arm("Source-c"), Arm("CEPC", recipe="paper"), Arm("CEPC", (("cepc.alpha", "0"),))
    entries = board(arms, ["explosion", "flood", "hurricane", "quake"], (), "CEPC").entries
    return Scoreboard(entries, metric, "Source-c", published=published("incident"))


def test_a_papers_figures_stand_beside_ours_under_a_name_of_their_own():
    summary, by_pair, source = tables.sheets(beside_the_paper())
    column = summary.rows[0].index("Published F1")
    assert [row[column] for row in summary.rows[1:]] == ["65.4", "74.2", ""]  # Its Table 2.
    assert summary.rows[2][0] == "CEPC (recipe: paper)"
    title, *figures = (row[-1] for row in by_pair.rows)
    assert title == "CEPC, published"
    assert figures == ["90.5", "85.7", "73.9", "46.8", "74.2"]
    assert "ublished" not in as_markdown([source, *tables.sheets(beside_the_paper("accuracy"))])


@pytest.mark.parametrize(
    ("name", "config"),
    [(x, f"feuda/{x}_table") for x in ("amazon", "mnli")]
    + [("gpt2", "feuda/gpt2")]
    + [(x, f"cepc/{x}_table") for x in ("incident", "illness")],
)
def test_each_run_of_a_papers_table_has_a_published_figure(name, config):
    config = freeze(jaxuda.get_config(config))
    paper = published(config.report.published)
    assert (config.report.published, paper.metric) == (name, config.report.metric)
    assert {
        (run.variant, run.pair)
        for run in runs_of(config)
        if (name, run.variant) != ("mnli", "source_only")
    } == {(line, pair) for line, own in paper.scores.items() for pair in own}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs pdflatex.")
def test_each_latex_table_is_a_file_that_compiles(tmp_path):
    tuned = Arm("feuda", (("train.learning_rate", "0.01"),))
    ours = board((BASE, tuned, BOUND, Arm(HOSTILE)), ["a→b", "a_c→d"])
    ours.select = True
    write_report(ours, tmp_path / "ours")
    write_report(beside_the_paper(), tmp_path / "paper")
    files = sorted(tmp_path.glob("*/*.tex"))
    assert [x.stem for x in files[:4]] == ["chosen", "source_by_pair", "table", "target_by_pair"]
    assert {x.read_text().count(r"\begin{table}") for x in files} == {1}
    summary = files[2].read_text()
    assert ("FEUDA, learning rate 0.01 &" in summary, "from Source only," in summary) == (
        True,
        True,
    )
    lines = [r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"]
    lines += [rf"\input{{{x.relative_to(tmp_path)}}}\clearpage" for x in files]
    (tmp_path / "all.tex").write_text("\n".join([*lines, r"\end{document}"]))
    words = "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, f"({len(files)} pages" in done.stdout) == (0, True), done.stdout[
        -2000:
    ]
