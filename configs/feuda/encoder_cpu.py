"""FEUDA and UDALM beside source-only on an encoder, from apparel to movies, at a size for a CPU.

python launch.py --config configs/feuda/encoder_cpu.py

One seed ranks no methods. For more, add: --config.sweep.seeds=0,1,2
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).parents[1] / "families.py")
    config.model.name = "distilbert/distilbert-base-uncased"
    config.sweep.variants = {}
    config.sweep.methods = ["source_only", "feuda", "udalm"]
    return config
