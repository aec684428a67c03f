"""Makes tests/stored/format<N>: tiny models, their data, and run folders as this code writes them.

python -m tests.support.store

Run it only with the code of the release that the folder stands for. It adds what is missing, and
changes nothing that is there.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.files import SHIPPED, get_config
from jaxuda.config.freeze import flatten, freeze
from jaxuda.config.schema import ADDED_KEYS
from jaxuda.methods import METHODS, lacks_head
from jaxuda.system.run_files import FORMAT_VERSION
from tests.support import tiny, tiny_bert, tiny_gpt2
from tests.support.benchmarks import write_benchmarks
from tests.support.processes import ROOT, python

STORED = ROOT / "tests/stored"

_FILES = "adapt --source kitchen.csv --target concerts.csv --config.mesh.max_devices=1"
_SMALL = "--steps 4 --config.train.batch_size=4 --config.train.checkpoint_every=2"
_VARIANTS = {
    "cepc": {"method": "cepc", "cepc.given_lambdas": [1, 0.1]},
    "lora": {"method": "source_only", "model.name": "gpt2", "model.peft": "lora"},
    "adapter": {"method": "source_only", "model.name": "t5", "model.peft": "adapter"},
}
_GRID = "--method cepc --config.cepc.lambdas=1,0.1 --config.mesh.max_stack=2"
_TABLE = (
    "--config feuda/amazon_table --workdir shipped --config.model.name=t5 --config.train.steps=4 "
    "--config.sweep.pairs=apparel:MR --config.sweep.seeds=0 --config.data.max_length=48 "
    "--config.mesh.max_devices=1"
)
# Each folder's command, from within the stored folder, with JAXUDA_DATA=data.
COMMANDS = {
    name: [*f"{_FILES} {_SMALL} --workdir {name} {flags}".split(), *more]
    for name, flags, *more in (
        ("feuda", "--model t5 --method feuda"),
        ("stopped", "--model t5 --method feuda"),
        ("auto", "--model bert"),
        ("sweep", "--model bert --source more.csv", f"--config.sweep.variants={_VARIANTS}"),
        ("grid", f"--model bert --source more.csv {_GRID}"),
    )
} | {"shipped": _TABLE.split()}
# The train step at which a folder is stopped, counted through all of its stages.
_STOPS = {"stopped": 6, "grid": 6, "shipped": 10}

# Self-training starts from the very stage that the `lora` variant has trained.
_GROWN = _VARIANTS | {"grown": _VARIANTS["lora"] | {"method": "self_training"}}
# What the release went on to do. `expected/` has the predictions of each.
CONTINUED = {
    "grid": COMMANDS["grid"],
    "shipped": COMMANDS["shipped"],
    "sweep": [*COMMANDS["sweep"][:-1], f"--config.sweep.variants={_GROWN}"],
}


def every_method():
    """A config for each method, on each family that it runs on, as a folder of 0.1.0 reads."""
    shared = {"data.source": ["kitchen.csv", "more.csv"], "data.target": "concerts.csv"}
    shared |= ADDED_KEYS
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


def fingerprints(keys):
    """By stage. Those of later rounds rest on the made-up results of a dry run."""
    [group] = plan_dry_run(freeze(keys), "cpu")
    return {stage.name: stage.fingerprint for stage in group.stages}


def shipped_names():
    return sorted(p.relative_to(SHIPPED).with_suffix("").as_posix() for p in SHIPPED.rglob("*.py"))


def _write_inputs():
    for name, family in {"t5": tiny, "gpt2": tiny_gpt2, "bert": tiny_bert}.items():
        Path(name).mkdir()
        family.write_model(Path(name))
    tiny.write_tokenizer(Path("t5"), normalization_rule_name="identity")  # 240 kB smaller.
    tiny.reviews("kitchen")[:40].to_csv("kitchen.csv", index=False)
    tiny.reviews("kitchen")[40:60].to_csv("more.csv", index=False)
    tiny.reviews("concerts")[:20].to_csv("concerts.csv", index=False)


def _write_reviews():
    Path("data/amazon").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        for path in write_benchmarks(Path(scratch)).glob("amazon/*"):
            if path.name.startswith(("apparel", "MR")):
                shutil.copy(path, "data/amazon")


def _run(words, stop=None):
    killed = "-m", "tests.support.killed", "SIGTERM", "step", stop
    start = killed if stop else [ROOT / "launch.py"]
    done = python(*start, *words, cwd=Path.cwd(), PYTHONPATH=str(ROOT))
    assert done.returncode == (143 if stop else 0), done.stderr


def _write_expected(stored):
    configs = {name: flatten(freeze(get_config(name))) for name in shipped_names()}
    named = {name: fingerprints(keys) for name, keys in every_method().items()}
    Path("expected").mkdir()
    for name, lines in {"configs": configs, "fingerprints": named}.items():
        text = ",\n".join(f"{json.dumps(key)}: {json.dumps(x)}" for key, x in lines.items())
        Path(f"expected/{name}.json").write_text(f"{{\n{text}\n}}\n")
    for name, words in CONTINUED.items():
        _run(words)
        for path in Path(name).rglob("predictions.csv"):
            if not (stored / path).exists():
                Path("expected", path.parent).mkdir(parents=True, exist_ok=True)
                shutil.copy(path, Path("expected", path))


def main():
    stored = STORED / f"format{FORMAT_VERSION}"
    stored.mkdir(exist_ok=True)
    os.environ["JAXUDA_DATA"] = "data"

    def keep_new():
        for path in Path().iterdir():
            if not (stored / path).exists():
                (shutil.copytree if path.is_dir() else shutil.copy)(path, stored / path)

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(stored, scratch, dirs_exist_ok=True)
        for name, write in {"t5": _write_inputs, "data": _write_reviews}.items():
            if not Path(name).exists():
                write()
        for name, words in COMMANDS.items():
            if not Path(name).exists():
                _run(words, _STOPS.get(name))
        keep_new()
        if not Path("expected").exists():
            _write_expected(stored)
            keep_new()


if __name__ == "__main__":
    main()
