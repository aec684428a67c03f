"""CEPC on Incident, beside two controls that tell its adapting from its other advantages.

python launch.py --config configs/cepc/controls.py

CEPC draws a batch from each of three sources at every step, and its three heads vote. One control
draws as many labelled rows, and the other votes too. Neither sees the target.
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("incident_table.py"))
    config.sweep.variants = {
        "Source-c": {"method": "source_only"},
        "Equal draws": {"method": "source_only", "train.epochs": 3 * config.train.epochs},
        "Vote": {"method": "source_vote"},
        "CEPC": {"method": "cepc"},
    }
    return config
