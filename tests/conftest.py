import gc
import logging
import os
import sys
from pathlib import Path

import fsspec
import hypothesis
import jax
import pytest

from jaxuda.cli import main
from jaxuda.config.freeze import flatten, freeze
from jaxuda.models.backbone import PRESETS, load_backbone
from jaxuda.models.families import family_of
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny, tiny_bert, tiny_gpt2
from tests.support.benchmarks import write_benchmarks

# Tiny models spend nearly all their time in LLVM's optimiser. The real runs turn it back on.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
if jax.__version_info__ < (0, 11):  # The older code generator is three times as quick.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["NUMBA_DISABLE_JIT"] = "1"  # UMAP would compile for minutes, to place a few points.
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = (
    "0.2"  # For the commands that tests start.
)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """One for all of pytest's workers, which compile many of the same programs."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["JAXUDA_CACHE"] = str(shared / "cache")
    # Tracing makes many objects, and each collection would walk those of every import.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled program holds memory maps, and Linux allows a process 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session", autouse=True)
def no_real_bucket():
    """The real client would look for credentials, and then speak to Google."""

    class Refusing(fsspec.AbstractFileSystem):
        def __init__(self, **_):
            pytest.fail("A test opened a gs:// address. Use tests/support/bucket.py.")

    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, Refusing, clobber=True)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("tiny-t5"))


@pytest.fixture(scope="session")
def backbone(tiny_folder):
    return load_backbone(find_pretrained(str(tiny_folder)))


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    return tiny_bert.write_model(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def bert(bert_folder):
    return load_backbone(find_pretrained(str(bert_folder)))


@pytest.fixture(scope="session")
def masked_bert_folder(tmp_path_factory):
    return tiny_bert.write_model(tmp_path_factory.mktemp("tiny-masked"), language_head=True)


@pytest.fixture(scope="session")
def gpt2_folder(tmp_path_factory):
    return tiny_gpt2.write_model(tmp_path_factory.mktemp("tiny-gpt2"))


@pytest.fixture(scope="session")
def gpt2(gpt2_folder):
    return load_backbone(find_pretrained(str(gpt2_folder)))


@pytest.fixture(scope="session")
def tokenizer(backbone):
    return backbone.tokenizer


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A labelled source and a labelled target, as CSV files."""
    folder = tmp_path_factory.mktemp("files")
    source, target = folder / "source.csv", folder / "target.csv"
    tiny.reviews("kitchen")[:60].to_csv(source, index=False)
    tiny.reviews("concerts")[:41].to_csv(target, index=False)
    return source, target


@pytest.fixture(scope="session")
def settings(tiny_folder, files):
    """A whole config that trains in moments. Tests share it, and so its compiled steps."""
    return {
        "data.source": [str(files[0])],
        "data.target": str(files[1]),
        "model.name": str(tiny_folder),
        "train.steps": 6,
        "train.batch_size": 4,
        "train.checkpoint_every": 2,
        "mesh.max_devices": 1,
    }


@pytest.fixture(scope="session")
def benchmark_folder(tmp_path_factory):
    return write_benchmarks(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture
def tiny_data(benchmark_folder, monkeypatch):
    monkeypatch.setenv("JAXUDA_DATA", str(benchmark_folder))
    return benchmark_folder


@pytest.fixture
def shrink(tiny_data, tiny_folder, gpt2_folder, masked_bert_folder):
    """Gives a config's keys with a tiny model of its kind, two steps and one device."""
    folders = {"blanks": tiny_folder, "next token": gpt2_folder}

    def small(name):
        return folders.get(family_of(PRESETS[name]).language_objective, masked_bert_folder)

    def shrunk(config):
        keys = flatten(freeze(config))
        keys["model.name"] = small(keys["model.name"])
        for variant in keys["sweep.variants"].values():
            if "model.name" in variant:
                variant |= {"model.name": small(variant["model.name"])}
                variant |= {"train.steps": 2, "train.batch_size": 2}
        if "model.name" in keys["sweep.grid"]:
            keys["sweep.grid"] |= {"model.name": [keys["model.name"]]}
        # One row holds a batch, so most configs share their compiled steps.
        keys |= {"train.steps": 2, "train.batch_size": 2}
        keys |= {"data.max_length": 48, "train.row_width": 96}
        keys = {key: value for key, value in keys.items() if not key.startswith("mesh.")}
        keys |= {"mesh.max_devices": 1, "mesh.max_stack": 1}
        keys |= {key: keys[key][:1] for key in ("sweep.pairs", "sweep.seeds")}
        return keys | {"data.shots": keys["data.shots"] and 24}

    return shrunk


@pytest.fixture
def no_hub(monkeypatch):
    def download(*_, local_files_only, **__):
        assert local_files_only
        raise FileNotFoundError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, and gives its status, output and errors."""
    monkeypatch.setattr("jaxuda.cli.tune_allocators", lambda: None)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    logger = logging.getLogger("jaxuda")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    return lambda *words: (main([*map(str, words)]), *capsys.readouterr())


@pytest.fixture
def real_data():
    if not os.environ.get("JAXUDA_DATA"):
        pytest.skip("needs the real data: set JAXUDA_DATA to its folder")
