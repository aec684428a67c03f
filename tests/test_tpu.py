"""The pod configs' real steps, built by the real TPU compiler. `make test-tpu` runs these."""

import json
import os

import pytest

from tests.support.processes import python

pytestmark = [pytest.mark.tpu, pytest.mark.usefixtures("real_data")]


def compiled(config, topology, *flags):
    command = "launch.py", "compile", "--json", "--config", config, "--topology", topology
    done = python(*command, *flags, PYTHONPATH=os.environ["LIBTPU_FOLDER"], XLA_FLAGS="")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["chips"], found["fits"]) == (16, True)
    for step in found["steps"]:
        assert sum(step["memory"].values()) < found["memory"]
        assert not [one for one in step["collectives"] if "run" in one["axes"]]
    return found["steps"]


def test_cepc_with_bert_base_fits_v5e():
    steps = compiled("pod/incident_table", "v5e:4x4", "--config.method=CEPC")
    assert steps[0]["mesh"]["run"] == 16


def test_t5_base_with_64_stacked_runs_fits_v5e():
    [step] = compiled("pod/amazon_table", "v5e:4x4", "--config.method=feuda")
    assert (step["runs"], step["mesh"]["run"], step["collectives"]) == (64, 16, [])


def test_t5_xl_fully_tuned_fits_v4():
    [step] = compiled("pod/xl_full", "v4:2x2x4")
    # 2.85 billion parameters and Adam's two moments, in float32 and in sixteen parts.
    assert step["memory"]["state"] == pytest.approx(2.85e9 * 3 * 4 / 16, rel=0.02)
    assert {"all-gather"} < {one["kind"] for one in step["collectives"] if "fsdp" in one["axes"]}
