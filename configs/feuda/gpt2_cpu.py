"""Source-only and FEUDA with distilgpt2, at a size for a CPU.

python launch.py --config configs/feuda/gpt2_cpu.py

The learning rate is ten times the paper's, at which 100 steps leave this model at chance.
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon_cpu.py"))
    config.model.name = "distilbert/distilgpt2"
    config.train.steps = 100
    config.train.learning_rate = 0.03
    config.sweep.methods = ["source_only", "feuda"]
    return config
