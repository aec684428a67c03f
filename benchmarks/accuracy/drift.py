"""Whether CEPC's last stage drifts to one class, and which of its parts cause that.

python -m benchmarks.accuracy.drift [TARGET ...] [--seeds N ...] [--workdir DIR] [--results DIR]

Two sources have unequal λ, and so an encoder each. Each target and seed is a file in the results,
and is not run again.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxuda
from benchmarks.accuracy.cells import fill, paired_gain, parse_flags
from benchmarks.accuracy.domains import POSITIVE, domains
from jaxuda.data.domains import Domain
from jaxuda.system import run_files

_ROWS = 600
_KEYS = {"data.max_length": 48, "train.batch_size": 24, "train.progress": False}
_CEPC = {"method": "cepc", "cepc.given_lambdas": [0.01, 0.001], "cepc.use_medium": True}
_VARIANTS = {
    "stored": _CEPC | {"cepc.teachers": "stored"},
    "live": _CEPC | {"cepc.teachers": "live"},
    "stored_no_medium": _CEPC | {"cepc.teachers": "stored", "cepc.use_medium": False},
    "source_only": {"method": "source_only"},
}
_FORMS = "source_only", "live", "stored", "stored_no_medium"
_SCORES = "f1", "average_precision"


def _table(domain: Domain) -> dict[str, Any]:
    rows = domain.take(np.random.default_rng(0).permutation(len(domain))[:_ROWS])
    return {"text": rows.texts, "label": rows.labels}


def measure(name: str, seed: int, folder: Path) -> dict[str, Any]:
    sources, target = domains(name)
    tables, keys = [*map(_table, sources[:2])], _KEYS | {"data.positive_label": POSITIVE}
    found: dict[str, Any] = {"target": name, "seed": seed}
    earlier = None
    for variant, own in _VARIANTS.items():  # The later ones take the first one's model and keys.
        given = {"config": keys | own, "start_from": earlier, "steps": 60, "seed": seed}
        model = jaxuda.adapt(tables, _table(target), workdir=folder / variant, **given)
        predicted = pd.read_csv(folder / variant / run_files.PREDICTIONS)["label"]
        found[f"{variant}, positive"] = 100 * float(np.mean(predicted == POSITIVE))
        found[f"{variant}, warned"] = "drift" in model.metrics
        for score in _SCORES:
            found[f"{variant}, {score}"] = 100 * model.metrics["target"][score]
        if earlier is None:
            earlier = folder / variant
            found["earlier, positive"] = 100 * model.metrics["earlier_mix"][POSITIVE]
    return found


def shares(cells: pd.DataFrame) -> pd.DataFrame:
    """Each target's positive share in percent, by seed, and how many runs warned of drift."""
    lines = {}
    for form in ("earlier", *_FORMS):
        each = cells.sort_values("seed").groupby("target")[f"{form}, positive"]
        lines[form] = {name: ", ".join(f"{x:.0f}" for x in own) for name, own in each}
        warned = cells.get(f"{form}, warned")
        lines[form]["warned"] = "" if warned is None else f"{warned.sum()} of {len(cells)}"
    return pd.DataFrame(lines).T


def gains(cells: pd.DataFrame) -> pd.DataFrame:
    """The intervals are over the cells, each of which is one target at one seed."""
    lines: dict[str, dict[str, str]] = {form: {} for form in _FORMS}
    for score in _SCORES:
        for form, line in lines.items():
            line[score] = f"{cells[f'{form}, {score}'].mean():.1f}"
            for other in ("source_only", "live"):
                gain = paired_gain(*(cells[f"{x}, {score}"].tolist() for x in (form, other)))
                line[f"{score} over {other}"] = "" if form == other else gain
    return pd.DataFrame(lines).T


def main() -> None:
    flags = parse_flags("drift", __doc__, ["stroke,even", "cough,even", "MR,even"])
    cells = fill(
        flags, lambda name, seed: measure(name, seed, flags.workdir / f"{name}-seed{seed}")
    )
    if cells:
        print(*(table(pd.DataFrame(cells)).to_string() for table in (shares, gains)), sep="\n\n")


if __name__ == "__main__":
    main()
