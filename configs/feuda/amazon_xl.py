"""amazon.py with a model of 3 billion parameters, as in Table 9. Needs a GPU of 24 GB or more.

python launch.py --config configs/feuda/amazon_xl.py

For T0, add --config.model.name=bigscience/T0_3B. The batch is the paper's 1. A divergence needs
--config.train.batch_size=2.
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.model.name = "google/t5-v1_1-xl"
    config.model.dtype = "bfloat16"
    config.model.remat = True
    config.train.batch_size = 1
    return config
