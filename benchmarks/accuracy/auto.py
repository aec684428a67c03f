"""`auto` against source-only and the linear probe, without target labels and with 100.

python -m benchmarks.accuracy.auto [TARGET ...] [--seeds N ...] [--workdir DIR] [--results DIR]

Each target and seed is a file in the results, and is not run again. The table has them all.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import jaxuda
from benchmarks.accuracy.cells import fill, paired_gain, parse_flags
from benchmarks.accuracy.domains import POSITIVE, REPORTED, domains
from jaxuda.data.domains import Domain, text_key
from jaxuda.system import run_files
from jaxuda.system.storage import read_json

LABELLED_ROWS = 100
# Each is a column less another. Those with "rest" are on the rows that have no label.
GAINS = {
    "over source-only": ("auto", "source_only"),
    "over the probe": ("auto", "linear_probe"),
    "from labels": ("auto_labelled_rest", "auto_rest"),
    "with labels, over the probe": ("auto_labelled_rest", "linear_probe_labelled_rest"),
}


def measure(name: str, seed: int, folder: Path) -> dict[str, Any]:
    sources, target = domains(name)
    tables = [{"text": one.texts, "label": one.labels} for one in sources], target.texts

    def adapt(run: Path, **named: Any) -> Path:
        keys = {"train.progress": False} | named.pop("config", {})
        jaxuda.adapt(*tables, workdir=run, config=keys, **named)
        return run

    own = folder / f"seed{seed}"
    auto = adapt(own / "auto", seed=seed)
    steps = sum(stage["steps"] for stage in read_json(auto / run_files.METRICS)["stages"])
    runs = {
        "auto": auto,
        "source_only": adapt(
            own / "source_only", method="source_only", steps=steps, start_from=auto
        ),
        # It has no chance in it, so the seeds share one.
        "linear_probe": adapt(folder / "linear_probe", method="linear_probe"),
    }
    rows = np.random.default_rng(seed).permutation(len(target))[:LABELLED_ROWS]
    sample, keys = target.take(rows), {"target_labels.random": True, "target_labels.folds": 0}
    labels = {"target_labels": {"text": sample.texts, "label": sample.labels}, "config": keys}
    for method in ("auto", "linear_probe"):
        run = f"{method}_labelled"
        runs[run] = adapt(own / run, start_from=runs[method], **labels)

    rest = ~pd.Series(map(text_key, target.texts)).isin(map(text_key, sample.texts)).to_numpy()
    found = {"target": name, "seed": seed, "steps": steps}
    found["model"] = run_files.read_record(auto).model_name
    for run, place in runs.items():
        if not run.endswith("_labelled"):
            found[run] = _f1(target, place, np.ones(len(target), bool))
        found[f"{run}_rest"] = _f1(target, place, rest)
    return found


def _f1(target: Domain, run: Path, rows: np.ndarray) -> float:
    """Of the positives, or else the mean over the classes that the target has."""
    predicted = pd.read_csv(run / run_files.PREDICTIONS)["label"].to_numpy()[rows]
    labels = [POSITIVE] if POSITIVE in target.labels else sorted(set(target.labels))
    truth = np.array(target.labels)[rows]
    return 100 * float(f1_score(truth, predicted, labels=labels, average="macro", zero_division=0))


def table(cells: pd.DataFrame) -> pd.DataFrame:
    """A target's intervals are over its seeds, and those of the mean are over the targets."""
    each = {str(name): own for name, own in cells.groupby("target")}
    each["mean"] = cells.groupby("target").mean(numeric_only=True)
    lines = {}
    for name, own in each.items():
        columns = dict.fromkeys(column for pair in GAINS.values() for column in pair)
        lines[name] = {"n": str(len(own))} | {x: f"{own[x].mean():.1f}" for x in columns}
        for title, (ours, theirs) in GAINS.items():
            lines[name][title] = paired_gain(own[ours].tolist(), own[theirs].tolist())
    return pd.DataFrame(lines)


def main() -> None:
    flags = parse_flags("auto", __doc__, REPORTED)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("jaxuda").setLevel(logging.INFO)
    cells = fill(flags, lambda name, seed: measure(name, seed, flags.workdir / name))
    if cells := [cell for cell in cells if cell["target"] in flags.targets]:
        print(table(pd.DataFrame(cells)).to_string())


if __name__ == "__main__":
    main()
