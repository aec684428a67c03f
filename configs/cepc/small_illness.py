"""small_incident.py on Illness's four targets, beside source-only, with one seed.

python launch.py --config configs/cepc/small_illness.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("small_incident.py"))
    config.data.benchmark = "illness"
    config.data.target = "diabetes"
    config.sweep.variants = {"Source-c": {"method": "source_only"}, "CEPC": {"method": "cepc"}}
    config.sweep.pairs = ["alzheimer", "cancer", "diabetes", "parkinson"]
    config.sweep.seeds = []
    return config
