"""Table 4: full fine-tuning, IA3 and adapters.

python launch.py --config configs/feuda/peft.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.sweep.methods = ["source_only", "source_target", "mmd", "feuda"]
    config.sweep.grid = {"model.peft": ["none", "ia3", "adapter"]}
    config.sweep.seeds = [0, 1, 2]
    return config
