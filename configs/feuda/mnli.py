"""FEUDA on MNLI, from travel to fiction, with the paper's settings. Needs an accelerator.

python launch.py --config configs/feuda/mnli.py

The other genres are government, slate and telephone. The paper gives no prompt, so this is ours.
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.data.benchmark = "mnli"
    config.data.source = ["travel"]
    config.data.target = "fiction"
    config.data.positive_label = ""
    config.prompt.template = '{premise} Does it follow that "{hypothesis}"? Yes, no or maybe?'
    config.prompt.label_words = {"entailment": "Yes", "neutral": "Maybe", "contradiction": "No"}
    config.train.steps = 30_000
    return config
