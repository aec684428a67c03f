"""CEPC on the Illness tweets, with the paper's settings. Needs an accelerator.

python launch.py --config configs/cepc/illness.py

The other targets are alzheimer, cancer and parkinson.
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("incident.py"))
    config.data.benchmark = "illness"
    config.data.target = "diabetes"
    return config
