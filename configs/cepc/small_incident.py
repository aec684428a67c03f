"""CEPC, its controls and tuned baselines on Incident, at a size at which a CPU can run three seeds.

python launch.py --config configs/cepc/small_incident.py

It takes hours. For a part, add --config.data.target=NAME --config.seed=N --workdir runs/PART.
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("incident_cpu.py"))
    config.cepc.lambdas = [0.1, 0.01]  # In small_tuning.py, a weight of 1 costs CORAL much F1.
    config.data.holdout = 0.0
    config.data.shots = 2000
    config.data.cut_unlabelled = True
    config.train.steps = 60
    config.train.batch_size = 24
    config.sweep.variants = {
        "Source-c": {"method": "source_only"},
        "Equal draws": {"method": "source_only", "train.steps": 3 * config.train.steps},
        "Vote": {"method": "source_vote"},
        # The best weights of small_tuning.py.
        "DAN-c": {"method": "mmd", "alignment.weight": 0.01},
        "CORAL-c": {"method": "coral", "alignment.weight": 0.1},
        "CEPC": {"method": "cepc"},
    }
    config.sweep.pairs = ["explosion", "flood", "hurricane", "quake"]
    config.sweep.seeds = [0, 1, 2]
    return config
