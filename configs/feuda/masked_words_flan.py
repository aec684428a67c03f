"""Table 11: Table 3 again, with a fully tuned Flan-T5.

python launch.py --config configs/feuda/masked_words_flan.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("masked_words.py"))
    config.model.name = "google/flan-t5-base"
    config.model.peft = "none"
    return config
