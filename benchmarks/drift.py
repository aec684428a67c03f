"""Whether CEPC's last stage drifts to one class, with live teachers and with stored labels.

python -m benchmarks.drift [TARGET ...] [--seeds N ...] [--workdir DIR] [--results DIR]

Two sources have unequal λ, and so an encoder each. Each target and seed is a file in the results,
and is not run again.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxuda
from benchmarks.domains import POSITIVE, domains
from jaxuda.data.domains import Domain
from jaxuda.system import run_files
from jaxuda.system.allocator import keep_freed_memory
from jaxuda.system.storage import read_json, write_json

_ROWS = 600
_KEYS = {"train.batch_size": 24, "train.progress": False}
_CEPC = {"method": "cepc", "cepc.given_lambdas": [0.01, 0.001]}
_VARIANTS = {
    "stored": _CEPC | {"cepc.teachers": "stored"},
    "live": _CEPC | {"cepc.teachers": "live"},
    "source_only": {"method": "source_only"},
}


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
        for score in ("f1", "average_precision"):
            found[f"{variant}, {score}"] = 100 * model.metrics["target"][score]
        earlier = earlier or folder / variant
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["stroke,even"])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], help="or none")
    parser.add_argument("--workdir", type=Path, default=Path("runs/drift"))
    parser.add_argument("--results", type=Path, default=Path("results/drift"))
    flags = parser.parse_args()
    keep_freed_memory()
    for seed in flags.seeds:
        for target in flags.targets:
            if not (path := flags.results / f"{target}-seed{seed}.json").exists():
                write_json(path, measure(target, seed, flags.workdir / path.stem))
    if cells := [*map(read_json, sorted(flags.results.glob("*.json")))]:
        print(pd.DataFrame(cells).set_index(["target", "seed"]).T.round(1).to_string())


if __name__ == "__main__":
    main()
