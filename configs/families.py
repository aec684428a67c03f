"""A model of each newer family, briefly trained on the apparel reviews, at a size for a CPU.

python launch.py --config configs/families.py

For one of them, add: --config.method=roberta --workdir runs/roberta
"""

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config()
    config.method = "source_only"

    config.data.benchmark = "amazon"
    config.data.source = ["apparel"]
    config.data.target = "MR"
    config.data.positive_label = "positive"
    config.data.max_length = 128

    config.model.peft = "none"
    config.model.dtype = "auto"
    config.train.steps = 60
    config.train.batch_size = 16
    config.train.warmup = 0.1

    config.sweep.variants = {
        "distilbert": {"model.name": "distilbert/distilbert-base-uncased"},
        "roberta": {"model.name": "FacebookAI/roberta-base"},
        # Full tuning of its 250,000 embeddings would take more memory than a laptop has.
        "xlm-roberta": {
            "model.name": "FacebookAI/xlm-roberta-base",
            "model.peft": "lora",
            "model.pooling": "mean",
            "train.learning_rate": 2e-3,
        },
        "mpnet": {"model.name": "sentence-transformers/all-mpnet-base-v2"},
        "modernbert": {"model.name": "answerdotai/ModernBERT-base"},
        "smollm2": {
            "model.name": "HuggingFaceTB/SmolLM2-135M-Instruct",
            "model.peft": "ia3",
            "prompt.template": "{text} Is this review positive or negative?",
            "train.batch_size": 8,
            "train.learning_rate": 1e-2,
        },
    }
    return config
