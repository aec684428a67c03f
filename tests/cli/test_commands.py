import io
import json
import shutil

import pandas as pd
import pytest

from jaxuda.cli import main
from tests.support.processes import adapt_flags, python

pytestmark = pytest.mark.usefixtures("command")  # Which leaves the process as it was.


@pytest.mark.slow
def test_adapt_then_predict_in_a_fresh_process_after_a_move(settings, files, tmp_path, capsys):
    source, target = (shutil.copy(path, tmp_path) for path in files)
    own = settings | {"data.source": [source], "data.target": target}
    assert main([*adapt_flags(own, tmp_path / "run"), "--seed", "3"]) == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1].split()[:2] == ["feuda", "3"]
    assert all(part in printed.err for part in ("6/6", "loss", "steps/s", "left"))

    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    for path in tmp_path.glob("*.csv"):
        path.unlink()
    done = python("launch.py", "predict", "--workdir", moved, "--input", files[1])
    assert done.stdout == (moved / "predictions.csv").read_text(), done.stderr

    pd.DataFrame({"body": ["fine", ""]}).to_json(
        tmp_path / "in.jsonl", orient="records", lines=True
    )
    predict = ["predict", "--workdir", str(moved), "--input", str(tmp_path / "in.jsonl")]
    predict += ["--config.data.text_column", "body"]
    assert main([*predict, "--output", str(tmp_path / "out.parquet")]) == main(predict) == 0
    shown = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), shown)
    assert len(shown) == 2


def test_a_config_file_runs_with_overrides_in_a_default_folder(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(f"def get_config():\n    return {settings!r}\n")
    assert main(["--config", "mine.py", "--config.method=source_only"]) == 0
    assert json.loads((tmp_path / "runs/mine/metrics.json").read_text())["method"] == "source_only"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config quickstart --config.train.stpes=3", "Did you mean 'train.steps'"),
        ("--config quickstart --config.train.steps", "needs a value"),
        ("--config quickstart --config.model.name=./nowhere", "Unknown model './nowhere'"),
        ("--config configs/nowhere.py", "no config file configs/nowhere.py"),
        (
            "adapt --source nowhere.csv --target {target} --workdir run",
            "nowhere.csv does not exist",
        ),
        ("adapt --source {target} --target {target} --workdir run --steps 0", "train.steps"),
        ("adapt --source a --target b --workdir run --seed 1 --config.seed=2", "given twice"),
        ("adapt --source {target} --target {target} --workdir {target}", "Cannot write"),
        ("--config quickstart --config.seed=1 --config.sweep.seeds=2,3", "Keep one"),
        ("--config quickstart --config.report.baseline=mmd", "Unknown report.baseline 'mmd'"),
        ("--config quickstart --config.mesh.coordinator=nowhere", "must be HOST:PORT"),
        ("--config quickstart --workdir s3://bucket/run", "on a disk or at a gs://"),
        ("report --workdir .", "no run folder"),
        ("report --workdir . --config.seed=1", "cannot change seed"),
        ("compile --config quickstart --topology 4x4", "written like h100:8, v5e:4x4"),
        ("compile --config quickstart --topology h100:0", "written like h100:8"),
        ("compile --config quickstart --topology h100:1", "make install-cuda"),
        ("compile --config quickstart --topology v5:4x4", "Did you mean 'v5"),
        ("predict --workdir run --input nowhere.csv", "nowhere.csv does not exist"),
        ("predict --workdir . --input {target}", "no run folder"),
        ("check --source {target} --target {target} --method fueda", "Did you mean 'feuda'"),
        ("predict --workdir . --input {target} --output {target}", "overwrite the input"),
        ("predict --workdir . --input {target} --config.seed=1", "cannot change seed"),
    ],
)
def test_a_mistake_exits_2_with_one_line(files, tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    assert main(line.format(target=files[1]).split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


def test_divergence_exits_1_with_the_fix(settings, tmp_path, capsys):
    assert main(adapt_flags(settings | {"train.learning_rate": 1e30}, tmp_path)) == 1
    assert "Try a train.learning_rate below" in capsys.readouterr().err
    assert not (tmp_path / "metrics.json").exists()


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "launch.py", "--help")
    assert (done.returncode, "predict" in done.stdout) == (0, True)
    assert not any(heavy in done.stderr for heavy in ("numpy", "jaxlib", "pydantic"))


def test_audit_check_and_predict_start_without_jax():
    modules = (
        "jaxuda.cli.commands, jaxuda.runs.audit, jaxuda.commands.check, jaxuda.commands.predict"
    )
    assert "jax" not in python("-c", f"import sys, {modules}; print(*sys.modules)").stdout.split()
