"""Figures 4 and 5: a UMAP of the documents' vectors, in each run's embeddings.png.

python launch.py --config configs/feuda/embeddings.py

It needs: pip install "jaxuda[umap]"
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).with_name("amazon.py"))
    config.sweep.methods = ["feuda", "mmd"]
    config.report.embedding_map = True
    return config
