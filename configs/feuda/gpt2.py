"""Table 5: a decoder alone, whose first phase predicts the next token.

python launch.py --config configs/feuda/gpt2.py
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.model.name = "openai-community/gpt2-medium"
    config.sweep.methods = ["source_only", "source_target", "mmd", "feuda"]
    config.sweep.seeds = [0, 1, 2]
    config.report.published = "gpt2"
    return config
