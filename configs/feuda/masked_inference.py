"""Table 10 and Figure 1: the scores with words masked at inference.

python launch.py --config configs/feuda/masked_inference.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.masking.at_inference = ["informative", "uninformative"]
    config.sweep.seeds = [0, 1, 2]
    return config
