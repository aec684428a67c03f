"""`auto`, as `adapt` would set it up, against source-only on the same backbone.

python -m benchmarks.auto [GROUP ...] [--workdir DIR] [--only NAME ...]

Each source has a sweep of its own, which resumes. The table has the targets that have finished.
"""

import argparse
import dataclasses
import logging
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxuda.config.freeze import flatten, freeze
from jaxuda.config.schema import Config
from jaxuda.config.sweep import runs_of
from jaxuda.data.benchmarks.tweets import ILLNESS, INCIDENT
from jaxuda.data.domains import Domain, pool
from jaxuda.data.loading import load_problem
from jaxuda.data.problem import Problem
from jaxuda.evaluation import intervals
from jaxuda.runs.experiment import run_experiment
from jaxuda.runs.folders import is_trained
from jaxuda.runs.inputs import Inputs
from jaxuda.runs.resolve import resolve_adapt
from jaxuda.system import run_files
from jaxuda.system.allocator import keep_freed_memory
from jaxuda.system.storage import read_json

POSITIVE = "positive"


class Case(NamedTuple):
    benchmark: str
    targets: tuple[str, ...]  # NAME, or NAME with the suffix of a resampling.
    source: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "-".join([*self.source, self.targets[0].partition(",")[0]])


def _both_ways(target: str) -> tuple[str, ...]:
    return f"{target},rare", f"{target},common"


GROUPS = {
    "tweets": [
        Case(benchmark, (target,))
        for benchmark, tweets in (("incident", INCIDENT), ("illness", ILLNESS))
        for target in tweets.domains
    ],
    "reviews": [Case("amazon", ("MR",), (source,)) for source in ("apparel", "books")],
    "resampled": [
        *(Case("tuning", _both_ways(target)) for target in ("cough", "depression", "fever")),
        Case("amazon", _both_ways("baby"), ("apparel",)),
    ],
}


def load(config: Config) -> Problem:
    """With a third of the source's share of positives, or three times it."""
    name, _, resampling = config.data.target.partition(",")
    data = dataclasses.replace(config.data, target=name)
    problem = load_problem(dataclasses.replace(config, data=data))
    if not resampling:
        return problem
    usual = np.mean(np.array(pool(problem.sources).labels) == POSITIVE)
    # Where there is no room for three times the positives, the negatives fall to a third.
    share = usual / 3 if resampling == "rare" else min(3 * usual, 1 - (1 - usual) / 3)
    target = _resampled(problem.target_train or problem.target_test, float(share))
    return dataclasses.replace(
        problem, target_texts=target.texts, target_test=target, target_train=None
    )


class Resampling(Inputs):
    problem = staticmethod(load)


def _resampled(target: Domain, share: float) -> Domain:
    """The most rows that have that share of positives, with none twice."""
    rng, is_positive = np.random.default_rng(0), np.array(target.labels) == POSITIVE
    positives, negatives = (rng.permutation(np.flatnonzero(is_positive == x)) for x in (1, 0))
    rows = min(len(positives) / share, len(negatives) / (1 - share))
    kept = positives[: round(rows * share)], negatives[: round(rows * (1 - share))]
    return target.take(np.sort(np.concatenate(kept)))


def run(case: Case, folder: Path) -> None:
    data = {"benchmark": case.benchmark, "source": case.source, "target": case.targets[0]}
    settings = flatten({"data": data | {"positive_label": POSITIVE}})
    experiment = resolve_adapt(settings, settings, folder, Resampling())
    config = experiment.config
    total = (config.train.steps or 0) * (1 + config.self_training.rounds)
    longer = {"method": "source_only", "train.steps": total}
    sweep = {
        "sweep.methods": ["auto", "source_only"],
        "sweep.variants": {"longer": longer},
        "sweep.pairs": [(case.source, target) for target in case.targets],
        "report.metric": "f1",
    }
    run_experiment(experiment._replace(config=freeze(flatten(config) | sweep)))


class Line(NamedTuple):
    """Scores are F1, and shares are of the positives, all in percent."""

    target: str
    chosen: str
    source_share: float
    used_share: float
    true_share: float
    one_stage: float
    same_steps: float
    auto: float
    gain: float  # Over the better of those two.
    low: float
    high: float


def lines(folder: Path) -> Iterator[Line]:
    if not (folder / run_files.CONFIG).exists():
        return
    runs = runs_of(run_files.read_record(folder).config, folder)
    for pair in dict.fromkeys(run.pair for run in runs):
        own = {run.variant: run for run in runs if run.pair == pair}
        if not all(map(is_trained, own.values())):
            continue
        problem = load(own["auto"].config)
        truth = _positives(problem.target_test.labels)
        source = _positives(pool(problem.sources).labels)
        said = {
            name: _positives(pd.read_csv(run.folder / run_files.PREDICTIONS)["label"])
            for name, run in own.items()
        }
        f1s = {name: intervals.f1(truth, labels, 2, 1).value for name, labels in said.items()}
        rival = max(("source_only", "longer"), key=f1s.__getitem__)
        gain = intervals.f1_difference(truth, said["auto"], said[rival], 2, 1)
        shares = source.mean(), said["auto"].mean(), truth.mean()
        figures = *shares, f1s["source_only"], f1s["longer"], f1s["auto"], *gain
        chosen = read_json(own["auto"].folder / run_files.METRICS)["auto"]["chosen"]
        yield Line(pair, chosen, *(100 * float(figure) for figure in figures))


def _positives(labels: object) -> np.ndarray:
    return (np.array(labels) == POSITIVE).astype(int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default, all")
    parser.add_argument("--workdir", type=Path, default=Path("runs/auto"))
    parser.add_argument("--only", nargs="*", help="train just these, such as flood; or none")
    flags = parser.parse_args()
    keep_freed_memory()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxuda").setLevel(logging.INFO)
    for group in flags.groups or GROUPS:
        for case in GROUPS[group]:
            if flags.only is None or case.name in flags.only:
                run(case, flags.workdir / case.name)
        if found := [line for case in GROUPS[group] for line in lines(flags.workdir / case.name)]:
            print(pd.DataFrame(found).round(1).to_string(index=False))
            means = {
                name: round(statistics.fmean(getattr(line, name) for line in found), 1)
                for name in ("one_stage", "same_steps", "auto", "gain")
            }
            print(f"Mean of {len(found)} in {group}: {means}\n")


if __name__ == "__main__":
    main()
