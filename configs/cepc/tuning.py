"""Tunes the alignment baselines' weight on the Tuning tweets, so that no reported target does.

python launch.py --config configs/cepc/tuning.py

The other targets are cough, depression, fever and "heart attack". For MDDA's critic, add:
    --config.method=mdda --config.sweep.grid='{"alignment.critic_learning_rate": [1e-5, 1e-4]}'
    --workdir runs/tuning_mdda
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("incident.py"))
    config.data.benchmark = "tuning"
    config.data.target = "stroke"
    config.sweep.methods = ["mmd", "coral", "jan", "m3sda"]
    config.sweep.grid = {"alignment.weight": [0.01, 0.1, 1.0, 10.0]}
    return config
