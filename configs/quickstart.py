"""FEUDA beside source-only, from kitchen reviews to concert reviews, in minutes on a laptop.

python launch.py --config configs/quickstart.py

The texts ship with the package and are model-written: their scores are no evidence for a method.
"""

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config()
    config.data.benchmark = "example"
    config.data.source = ["kitchen"]
    config.data.target = "concerts"
    config.data.holdout = 0.2
    config.model.name = "google/flan-t5-small"
    config.prompt.template = "{text} Is this sentence positive or negative?"
    config.prompt.label_words = {"negative": "Negative", "positive": "Positive"}
    config.train.steps = 40
    config.train.log_every = 5
    config.sweep.methods = ["source_only", "feuda"]
    return config
