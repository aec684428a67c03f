"""Makes tests/stored/<version>: tiny models, their data, and run folders as this code writes them.

python -m tests.support.store

Run it once, with the code of the release that the folder stands for. 0.1.0's is `format1`.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd

import jaxuda
from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.files import SHIPPED, get_config
from jaxuda.config.freeze import flatten, freeze
from jaxuda.config.migration import RETIRED_CONFIGS
from jaxuda.config.sweep import runs_of
from jaxuda.methods import METHODS, lacks_head
from jaxuda.runs.folders import keys_but
from tests.support import tiny, tiny_bert, tiny_gpt2
from tests.support.processes import ROOT, python
from tests.support.saved import saved_by_transformers
from tests.support.sentence_folders import as_sentence_model

STORED = ROOT / "tests/stored"

# In float32, as bfloat16's rounding would differ between the machines that open these folders.
_ADAPT = "adapt --config.mesh.max_devices=1 --config.model.dtype=float32"
_FILES = "--source kitchen.csv --target concerts.csv"
_SMALL = "--steps 4 --config.train.batch_size=4 --config.train.checkpoint_every=2"
_VARIANTS = {
    "cepc": {"method": "cepc", "cepc.given_lambdas": [1, 0.1]},
    "lora": {"method": "source_only", "model.name": "gpt2", "model.peft": "lora"},
    "feuda": {"method": "feuda", "model.name": "t5", "model.classifier": "prompt"},
}
_LABELS = "--config.target_labels.steps=2 --config.target_labels.folds=2"
_CEPC = "--model bert --source more.csv --method cepc --config.cepc.lambdas=1,0.1"
# Each folder's command, from within the stored folder.
_COMMANDS = {
    name: [*f"{_ADAPT} {_FILES} {_SMALL} --workdir {name} {flags}".split(), *more]
    for name, flags, *more in (
        ("auto", "--model bert"),
        ("labelled", f"--model bert --target_labels labels.csv {_LABELS}"),
        ("sentences", "--model sentence_bert"),
        ("modern", "--model modernbert --method udalm"),
        ("chat", "--model qwen2 --method feuda --config.model.peft=lora"),
        ("sweep", "--model bert --source more.csv", f"--config.sweep.variants={_VARIANTS}"),
        ("stopped_auto", "--model bert"),
        ("stopped_grid", f"{_CEPC} --config.mesh.max_stack=2"),
        ("stopped_cepc", _CEPC),
    )
}
# On the reviews, the tiny models learn too little for `auto` to keep its student.
_TAUGHT = "--source cues.csv --target garden.csv --model bert --config.auto.teachers=t5,gpt2"
_LONGER = "--steps 24 --config.train.batch_size=8 --config.train.learning_rate=0.005"
_LONGER += " --config.train.checkpoint_every=2"
_COMMANDS |= {
    name: f"{_ADAPT} {_TAUGHT} {_LONGER} --workdir {name}".split()
    for name in ("student", "stopped_student")
}
# The train step at which a folder is stopped, counted through all of its stages.
_STOPS = {"stopped_auto": 2, "stopped_grid": 6, "stopped_cepc": 26, "stopped_student": 30}


def every_method(more=None):
    """A config for each method, on each family that it runs on."""
    shared = {"data.source": ["kitchen.csv", "more.csv"], "data.target": "concerts.csv"}
    shared |= more or {}
    heads = [name for name, method in METHODS.items() if method.lacks is lacks_head]
    prompts = "feuda", "feuda_joint", "task_vectors", "udalm"
    configs = {
        f"{method} on {model}": shared | {"method": method, "model.name": model}
        for model, unfit in (("t5", heads), ("gpt2", heads), ("bert", prompts))
        for method in METHODS
        if method not in unfit
    }
    for schedule in ("fixed", "two_phase"):
        configs[f"{schedule} mmd on t5"] = configs["mmd on t5"] | {"alignment.schedule": schedule}
    return configs


def every_model():
    """A config for each of the other stored models."""
    shared = {"data.source": ["kitchen.csv"], "data.target": "concerts.csv"}
    methods = {"sentence_bert": "coral", "modernbert": "udalm", "qwen2": "feuda"}
    return {
        f"{method} on {model}": shared | {"method": method, "model.name": model}
        for model, method in methods.items()
    }


def fingerprints(keys, stored=()):
    """By stage, beside the `stored` ones. Later rounds rest on a dry run's made-up results."""
    with tempfile.TemporaryDirectory() as folder:
        for name in stored:
            Path(folder, "stages", name).mkdir(parents=True, exist_ok=True)
        [group] = plan_dry_run(freeze(keys), "cpu", workdir=Path(folder))
    return {stage.name: stage.fingerprint for stage in group.stages}


def probabilities(run):
    return pd.read_csv(f"{run}/predictions.csv").filter(like="p_")


def what_its_runs_read(config):
    return {run.folder: keys_but(run.config, {"report.published"}) for run in runs_of(config)}


def resuming(name):
    """The config with which the changelog says to resume a folder of that shipped one."""
    if name == "pod/incident_table":
        return {"mesh.distributed": True}
    corrected = "cepc/incident_table", "cepc/illness_table", "cepc/ablations", "feuda/few_shot"
    return {} if name in (*RETIRED_CONFIGS, *corrected) else name


def shipped_names():
    return sorted(p.relative_to(SHIPPED).with_suffix("").as_posix() for p in SHIPPED.rglob("*.py"))


def _write_inputs():
    writers = {"t5": tiny, "gpt2": tiny_gpt2, "bert": tiny_bert, "sentence_bert": tiny_bert}
    for name, family in writers.items():
        Path(name).mkdir()
        family.write_model(Path(name))
    tiny.write_tokenizer(Path("t5"), normalization_rule_name="identity")  # 240 kB smaller.
    as_sentence_model(Path("sentence_bert"), prefix="loud ")
    for family in ("modernbert", "qwen2"):
        saved_by_transformers(family, Path(family))
    tiny.reviews("kitchen")[:40].to_csv("kitchen.csv", index=False)
    tiny.reviews("kitchen")[40:60].to_csv("more.csv", index=False)
    tiny.reviews("concerts")[:40].to_csv("concerts.csv", index=False)
    for name, place in (("cues", "kitchen"), ("garden", "garden")):
        rows = tiny_bert.domain(place, {"good": "up", "bad": "down"})
        pd.DataFrame(rows, columns=["text", "label"]).to_csv(f"{name}.csv", index=False)


def _write_labels():
    """A filled audit sheet of `auto`, which is audited with it too."""
    jaxuda.audit("auto", output="labels.csv", rows=24)
    truth = tiny.reviews("concerts").set_index("text").label
    sheet = pd.read_csv("labels.csv")
    sheet.assign(label=truth[sheet.text].to_numpy()).to_csv("labels.csv", index=False)
    jaxuda.audit("auto", "labels.csv")


def _run(words, stop=None):
    killed = "-m", "tests.support.killed", "SIGTERM", "step", stop
    start = killed if stop else [ROOT / "launch.py"]
    done = python(*start, *words, cwd=Path.cwd(), PYTHONPATH=str(ROOT))
    assert done.returncode == (143 if stop else 0), done.stderr


def _write_lines(name, lines):
    text = ",\n".join(f"{json.dumps(key)}: {json.dumps(x)}" for key, x in lines.items())
    Path(f"expected/{name}.json").write_text(f"{{\n{text}\n}}\n")


def _write_expected():
    Path("expected").mkdir()
    _write_lines("commands", _COMMANDS)
    _write_lines("configs", {name: flatten(freeze(get_config(name))) for name in shipped_names()})
    configs = every_method() | every_model()
    _write_lines("fingerprints", {name: fingerprints(keys) for name, keys in configs.items()})
    for name in _STOPS:  # What the release went on to predict.
        shutil.copytree(name, "stopped")
        _run(_COMMANDS[name])
        Path("expected", name).mkdir()
        shutil.copy(f"{name}/predictions.csv", f"expected/{name}")
        shutil.rmtree(name)
        Path("stopped").rename(name)


def main():
    stored = STORED / jaxuda.__version__
    assert not stored.exists(), f"{stored} is a release's own, and is never written again."
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _write_inputs()
        for name, words in _COMMANDS.items():
            _run(words, _STOPS.get(name))
            if name == "auto":
                _write_labels()
        assert jaxuda.load("student").metrics["auto"]["chosen"] == "student"
        _write_expected()
        shutil.copytree(scratch, stored)


if __name__ == "__main__":
    main()
