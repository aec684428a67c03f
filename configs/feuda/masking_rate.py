"""Table 12 and Figure 2: the share of words that the first phase masks.

python launch.py --config configs/feuda/masking_rate.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.sweep.grid = {"masking.rate": [0.05, 0.15, 0.3, 0.6, 0.9]}
    config.sweep.seeds = [0, 1, 2]
    config.report.baseline = "masking.rate=0.15"
    return config
