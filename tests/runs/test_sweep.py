import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxuda
from jaxuda.config.freeze import freeze
from jaxuda.config.layers import override
from jaxuda.config.sweep import runs_of
from jaxuda.models.pretrained.weight_files import load_params
from jaxuda.training.monitor import Monitor
from tests.support.compare import change, contents, relative_error

pytestmark = pytest.mark.slow

TABLE = {
    "data.benchmark": "amazon",
    "sweep.methods": ["source_only"],
    "sweep.variants": {"Two phases": {"method": "feuda", "masking.rate": 0.3}},
    "sweep.pairs": ["baby:MR", ("MR", "baby")],
    "sweep.seeds": [0, 1],
}


@pytest.fixture
def small(tiny_data, tiny_folder):
    keys = {"train.steps": 4, "train.batch_size": 3, "train.row_width": 96, "data.max_length": 48}
    return keys | {"model.name": str(tiny_folder), "mesh.max_devices": 1, "train.progress": False}


def by_name(config):
    return {run.folder.name: run for run in runs_of(config)}


@pytest.fixture
def trained(monkeypatch):
    """The seed and name of each stage that takes a step."""
    found, start = [], Monitor.__init__

    def noting(self, stack, *rest):
        found.extend((stage.seed, stage.name) for stage in stack.stages)
        start(self, stack, *rest)

    monkeypatch.setattr(Monitor, "__init__", noting)
    return found


def test_a_stacked_run_equals_its_run_alone(small, tmp_path, trained):
    runs = jaxuda.run(
        small | TABLE | {"mesh.max_devices": 2, "mesh.max_stack": 4}, tmp_path / "all"
    )
    assert [s["stacked_runs"] for s in runs[-1]["stages"]] == [4, 4]
    assert len(trained) == 4 + 2 + 4  # The two directions share their first phase.

    lone = {"method": "feuda", "masking.rate": 0.3, "seed": 1, "data.benchmark": "amazon"}
    jaxuda.run(small | lone | {"data.source": ["MR"], "data.target": "baby"}, tmp_path / "alone")
    folders = tmp_path / "all/Two_phases-MR-to-baby-seed1", tmp_path / "alone"
    params = [change(load_params(folder / "model/params.safetensors")) for folder in folders]
    assert relative_error(*params) < 1e-4
    ours, theirs = (pd.read_csv(folder / "predictions.csv").p_positive for folder in folders)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)

    table = pd.read_csv(tmp_path / "all/report/runs.csv")
    np.testing.assert_allclose(table.target, [100 * r["target"]["accuracy"] for r in runs], 1e-5)


def test_a_new_seed_runs_alone_and_a_new_axis_repeats_nothing(
    small, tmp_path, trained, monkeypatch
):
    one = small | {"data.benchmark": "amazon", "data.source": ["baby"], "data.target": "MR"}
    jaxuda.run(one | {"sweep.seeds": [0]}, tmp_path)
    trained.clear()
    jaxuda.run(one | {"sweep.seeds": [0, 7]}, tmp_path)
    assert trained == [(7, "feuda_language"), (7, "feuda_classification")]
    trained.clear()
    jaxuda.run(one | {"sweep.seeds": [0, 7], "sweep.pairs": "baby:MR,MR:baby"}, tmp_path)
    assert sorted(trained) == [(0, "feuda_classification"), (7, "feuda_classification")]

    before = contents(tmp_path)
    grown = {"sweep.seeds": [0, 7], "sweep.pairs": "baby:MR,MR:baby", "train.steps": 5}
    with pytest.raises(jaxuda.UsageError, match=r"train\.steps: was 4, is now 5"):
        jaxuda.run(one | grown, tmp_path)
    monkeypatch.setattr("jaxuda.data.benchmarks.amazon._LABELS", {"1": "negative", "0": "positive"})
    with pytest.raises(jaxuda.UsageError, match="the source rows are not the same"):
        jaxuda.run(
            one | grown | {"train.steps": 4, "sweep.grid": {"masking.rate": [0.15]}}, tmp_path
        )
    assert contents(tmp_path) == before


def test_a_diverged_run_is_marked_and_the_rest_of_its_stack_is_unharmed(
    small, tmp_path, trained, command
):
    one = small | {"data.benchmark": "amazon", "data.source": ["baby"], "data.target": "MR"}
    one |= {"method": "source_only", "train.learning_rate": 0.01}
    both = one | {"sweep.grid": {"train.learning_rate": [0.01, 1e30]}, "mesh.max_stack": 2}
    for _ in range(2):
        with pytest.raises(jaxuda.DivergedError, match="1 of 2 runs failed"):
            jaxuda.run(both, tmp_path / "both")
    assert len(trained) == 2
    [failure] = (tmp_path / "both").glob("*1e+30/failure.json")
    assert "not finite" in json.loads(failure.read_text())["cause"]
    assert list(pd.read_csv(tmp_path / "both/report/runs.csv").status) == ["finished", "failed"]

    jaxuda.run(one, tmp_path / "alone")
    [survivor] = (tmp_path / "both").glob("*/model/params.safetensors")
    alone = tmp_path / "alone/model/params.safetensors"
    assert relative_error(change(load_params(survivor)), change(load_params(alone))) < 1e-4

    shutil.rmtree(tmp_path / "both/report")
    status, printed, _ = command("report", "--workdir", tmp_path / "both", "--metric", "f1")
    assert (status, printed) == (0, (tmp_path / "both/report/table.md").read_text())
    assert "(1 failed)" in printed


def test_a_sweep_spans_models_and_checks_them_all_before_it_trains(
    small, bert_folder, tmp_path, trained
):
    models = {"model.name": [small["model.name"], str(bert_folder)]}
    keys = small | {"data.benchmark": "amazon", "sweep.pairs": ["baby:MR"], "sweep.grid": models}
    with pytest.raises(jaxuda.UsageError, match="feuda cannot run on"):
        jaxuda.run(keys, tmp_path)
    assert (trained, contents(tmp_path)) == ([], {})
    jaxuda.run(keys | {"method": "source_only"}, tmp_path)
    used = {
        jaxuda.load(path.parent)._predictor.backbone.name
        for path in tmp_path.glob("*/metrics.json")
    }
    assert used == set(models["model.name"])
    assert (tmp_path / "report/by_model.name.png").is_file()


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({"method": "Two phases", "seed": 3, "data.target": "MR"}, ["Two_phases-baby-to-MR-seed3"]),
        ({"method": "mmd", "seed": 0, "data.source": "MR"}, ["mmd-MR-to-baby-seed0"]),
        ({"method": "mmd", "seed": 0, "data.target": "books"}, ["mmd-books-seed0"]),
        (
            {"seed": 0, "sweep.pairs": "a+b:c", "sweep.grid": "{'masking.rate': [0.1, 0.2]}"},
            [
                "source_only-a+b-to-c-seed0-masking.rate=0.1",
                "source_only-a+b-to-c-seed0-masking.rate=0.2",
                "Two_phases-a+b-to-c-seed0",
            ],
        ),
    ],
)
def test_a_flag_narrows_a_sweep_and_a_variant_keeps_its_own_value(changes, names):
    assert list(by_name(freeze(override(TABLE, changes)))) == names


def test_a_variant_that_names_no_method_keeps_the_configs():
    narrowed = freeze(override(jaxuda.get_config("cepc/ablations"), {"method": "No cost"}))
    assert {(c.config.method, c.config.cepc.use_cost) for c in by_name(narrowed).values()} == {
        ("cepc", False)
    }


def test_files_of_one_name_are_told_apart_by_their_folders():
    both = freeze({"sweep.pairs": ["a/train.csv:b/test.csv", "b/train.csv:a/test.csv"]})
    assert [run.pair for run in by_name(both).values()] == ["a/train→b/test", "b/train→a/test"]


def test_no_value_makes_a_run_leave_its_folder_or_outgrow_a_name():
    templates = ["../../{text}", "{text}?", "{text}!", "é" * 300 + "{text}", Path("a/{text}")]
    names = by_name(freeze({"sweep.grid": {"prompt.template": templates}, "method": "../m.py"}))
    assert len(names) == 5
    assert all("/" not in n and not n.startswith(".") and len(n.encode()) < 200 for n in names)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sweep.grid": {"seed": [1]}}, "Use sweep.seeds"),
        ({"sweep.grid": {"mesh.fsdp": [1]}}, "holds for the whole sweep"),
        ({"sweep.grid": {"train.stpes": [1]}}, "Did you mean 'train.steps'"),
        ({"sweep.variants": {"x": {"data.target": "a"}}}, "variant x cannot vary data.target"),
        ({"sweep.variants": {"mmd": {}}, "sweep.methods": ["mmd"]}, "in both"),
        ({"sweep.pairs": ["x.csv:t.csv", "x.tsv:t.csv"]}, "both be named"),
        ({"sweep.pairs": [("a", "b", "c")]}, "sweep.pairs"),
    ],
)
def test_a_mistake_in_a_sweep_is_named(keys, message):
    with pytest.raises(jaxuda.UsageError, match=message):
        by_name(freeze(keys))


def test_swept_epochs_take_the_place_of_the_steps():
    variants = {"epochs": {"train.epochs": 5}, "both": {"train.epochs": 5, "train.steps": 9}}
    by_variant = {"sweep.methods": ["feuda"], "sweep.variants": variants}
    found = [
        [run.config.train.steps for run in by_name(freeze({"train.steps": 7} | keys)).values()]
        for keys in (by_variant, {"sweep.grid": {"train.epochs": [1, 3]}})
    ]
    assert found == [[7, None, 9], [None, None]]
