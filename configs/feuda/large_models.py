"""Table 9: the models of 3 billion parameters. Its first row is a pair of amazon_table.py.

python launch.py --config configs/feuda/large_models.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon_xl.py"))
    config.train.batch_size = 2  # The paper has 1, at which MMD is not defined.
    config.sweep.methods = ["source_only", "source_target", "mmd", "feuda"]
    config.sweep.grid = {"model.name": ["google/t5-v1_1-xl", "bigscience/T0_3B"]}
    config.sweep.seeds = [0, 1, 2]
    return config
