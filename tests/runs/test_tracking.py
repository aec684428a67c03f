import json
import re
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxuda
from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.freeze import freeze
from jaxuda.runs.tracking import SweepProgress
from tests.support.processes import ROOT

SWEEP = {"sweep.methods": ["source_only", "feuda"], "sweep.seeds": [3]}


def test_tensorboard_and_the_callback_get_the_same_values(settings, tmp_path, capsys):
    updates = []
    runs = jaxuda.run(settings | SWEEP, tmp_path, callback=updates.append)
    assert "; sweep 100%, about 0:00:00 left" in capsys.readouterr().err
    root = tmp_path / "tensorboard"
    folders = {x.parent.relative_to(root).as_posix() for x in root.rglob("events.*")}
    stages = {"source_only": ["source_only"], "feuda": ["feuda_language", "feuda_classification"]}
    assert folders == {
        f"source-to-target/{method}/seed3/{stage}"
        for method, own in stages.items()
        for stage in (*own, "scores")
    }
    for folder in folders:
        events = EventAccumulator(str(root / folder)).Reload()
        own = [x for x in updates if f"{x.run}/{x.stage}" == folder]
        assert {
            (tag, x.step): x.value for tag in events.Tags()["scalars"] for x in events.Scalars(tag)
        } == pytest.approx({(tag, x.step): value for x in own for tag, value in x.values.items()})
        [text] = events.Tensors("config/text_summary")
        config = json.loads(text.tensor_proto.string_val[0])
        assert config["method"] == own[0].config["method"] == folder.split("/")[1]

    final = [x.values["final/target/accuracy"] for x in updates if x.stage == "scores"]
    assert final == [run["target"]["accuracy"] for run in runs]
    first = updates[0].values
    assert first["examples_per_second"] == pytest.approx(4 * first["steps_per_second"])


def test_a_run_that_diverges_has_a_last_update_too(settings, tmp_path):
    keys, updates = settings | {"method": "source_only", "train.learning_rate": 1e30}, []
    with pytest.raises(jaxuda.DivergedError):
        jaxuda.run(keys, tmp_path, callback=updates.append)
    assert (updates[-1].stage, updates[-1].values) == ("scores", {"failed": 1})


def test_a_resumed_sweep_goes_by_the_work_of_this_command(settings):
    keys = settings | {"method": "source_only", "sweep.seeds": [0, 1], "train.steps": 100}
    [group] = plan_dry_run(freeze(keys), "cpu")
    progress = SweepProgress(group.stages, clock=iter([0, 100, 102, 300]).__next__)
    first, second = group.stages
    progress.advance(first, Path("a"), 50)
    assert progress.advance(first, Path("a"), 100) == "sweep 33%, about 0:03:20 left"
    progress.advance(second, Path("b"), 1)
    assert progress.advance(second, Path("b"), 100) == "sweep 100%, about 0:00:00 left"


@pytest.mark.parametrize("first_step", [1, 51])
def test_loading_and_compiling_do_not_set_the_pace_of_stacked_runs(settings, first_step):
    keys = settings | {"method": "source_only", "sweep.seeds": [0, 1], "train.steps": 100}
    [group] = plan_dry_run(freeze(keys), "cpu")
    now = 0
    progress = SweepProgress(group.stages, clock=lambda: now)

    def report(step):
        runs = zip(group.stages, map(Path, "ab"), strict=True)
        return [progress.advance(stage, place, step) for stage, place in runs][-1]

    now = 600
    assert report(first_step) == ""
    now += 69 - first_step  # A step takes a second.
    assert report(69).endswith("about 0:00:31 left")


def test_a_stage_that_differs_from_its_plan_is_counted_as_it_runs(settings):
    def stage(steps):
        keys = settings | {"method": "source_only", "train.steps": steps}
        [group] = plan_dry_run(freeze(keys), "cpu")
        return group.stages[0]

    progress = SweepProgress([stage(400)], clock=iter([0, 30]).__next__)
    shorter = stage(101)
    progress.advance(shorter, Path("a"), 1)
    assert progress.advance(shorter, Path("a"), 26) == "sweep 25%, about 0:01:30 left"


def as_printed(tracker, settings):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.DOTALL)
    [code] = (block for block in blocks if f"import {tracker}" in block)
    exec(code.replace('"quickstart"', repr(settings | SWEEP)), names := {})
    return names


@pytest.mark.trackers
def test_weights_and_biases_as_the_docs_connect_it(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / "home"))
    as_printed("wandb", settings)
    written = [path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb")]
    [feuda] = (x for x in written if b"source-to-target/feuda/seed3" in x)
    assert len(written) == 2
    for name in (b"feuda_language/loss", b"scores/final/target/accuracy", b"train.batch_size"):
        assert name in feuda


@pytest.mark.trackers
def test_mlflow_as_the_docs_connect_it(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    client = as_printed("mlflow", settings)["client"]
    [run] = (x for x in client.search_runs(["0"]) if x.data.params["method"] == "feuda")
    metrics = jaxuda.load("runs/tracked/feuda-seed3").metrics
    assert run.info.status == "FINISHED"
    assert run.data.metrics["scores/final/target/accuracy"] == metrics["target"]["accuracy"]
    history = client.get_metric_history(run.info.run_id, "feuda_language/loss")
    assert [x.step for x in history] == [1, 6]
