"""Tunes the weights of DAN and CORAL for small_incident.py, on two targets of the Tuning tweets.

python launch.py --config configs/cepc/small_tuning.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda

WEIGHTS = {("DAN", "mmd"): [0.01, 0.1, 1.0], ("CORAL", "coral"): [0.1, 1.0, 10.0]}


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("small_incident.py"))
    config.data.benchmark = "tuning"
    config.data.target = "stroke"
    config.data.shots = None
    config.data.cut_unlabelled = False
    config.sweep.variants = {"Source-c": {"method": "source_only"}} | {
        f"{name} {weight:g}": {"method": method, "alignment.weight": weight}
        for (name, method), weights in WEIGHTS.items()
        for weight in weights
    }
    config.sweep.pairs = ["cough", "stroke"]
    config.sweep.seeds = []
    return config
