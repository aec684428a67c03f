"""Table 15: FEUDA beside the other alignment methods and task vectors.

python launch.py --config configs/feuda/baselines.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.sweep.methods = ["feuda", "mmd", "dann", "coral", "wasserstein", "task_vectors"]
    config.sweep.variants = {
        "task_vectors, fully tuned": {"method": "task_vectors", "model.peft": "none"}
    }
    config.sweep.seeds = [0, 1, 2]
    return config
