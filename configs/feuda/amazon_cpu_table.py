"""A corner of amazon_table.py at a size for a CPU: two methods, two pairs and two seeds.

python launch.py --config configs/feuda/amazon_cpu_table.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon_cpu.py"))
    config.sweep.methods = ["source_only", "feuda"]
    config.sweep.pairs = [("apparel", "MR"), ("MR", "apparel")]
    config.sweep.seeds = [0, 1]
    config.train.steps = 50
    return config
