"""Table 6: both tasks in one phase.

python launch.py --config configs/feuda/single_phase.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.sweep.variants = {
        "two phases": {"method": "feuda"},
        "one phase": {"method": "feuda_joint"},
        "one phase, constant mix": {"method": "feuda_joint", "feuda_joint.ramp": "constant"},
    }
    config.sweep.seeds = [0, 1, 2]
    return config
