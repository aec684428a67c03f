"""Table 3: which words the first phase masks.

python launch.py --config configs/feuda/masked_words.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.sweep.grid = {"masking.words": ["random", "informative", "uninformative"]}
    config.sweep.seeds = [0, 1, 2]
    return config
