"""CEPC's Incident table on 16 TPU v5e chips, with a run on each.

python launch.py --config configs/pod/incident_table.py --workdir gs://BUCKET/incident_table

Run that on every host. To check it with no TPU:
    python launch.py compile --config configs/pod/incident_table.py --topology v5e:4x4
"""

from pathlib import Path

from ml_collections import ConfigDict

import jaxuda


def get_config() -> ConfigDict:
    config = jaxuda.get_config(Path(__file__).parents[1] / "cepc/incident_table.py")
    config.mesh.distributed = True
    config.model.dtype = "bfloat16"
    config.mesh.max_stack = 16
    return config
