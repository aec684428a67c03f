"""The packed GPU kit, at a tiny size, in an environment that has only what such a host has."""

import os
import re
import subprocess
import zipfile

import pytest

from benchmarks.kit import pack, run
from tests.support.benchmarks import write_benchmarks

PRINTED = {
    "first": r"classification +2 .*classification +1 .*bfloat16 against.*\| classification \| bf",
    "cepc": r"source_only .*F1 0\.\d.*cepc .*F1 0\.\d.*p_positive.*cepc_source0_lambda1 +2 ",
    "ahead": r"Masking alone.*is lowered.*is compiled.*as it was compiled \| \d",
    "memory": r"All 2 runs finished",
    "profile": r"runs1-devices1: kernels fill.*runs2-devices1: kernels fill",
    "resume": r"Resuming feuda_language at step 4.*same bits",
    "others": r"stacked against.*\| cepc_grid \| bf.*\| bert_prediction .*\| classification \| bf",
}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXUDA_DATA", os.environ.get("JAXUDA_DATA") or str(write_benchmarks(folder)))
        pack.pack(folder / "kit.pyz")
    return folder / "kit.pyz"


def on_the_host(kit, folder, *words):
    """With no network: a download would meet a closed port."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "JAX_PLATFORMS": "cpu"}
    environment |= dict.fromkeys(("https_proxy", "http_proxy"), "http://127.0.0.1:9")
    environment["TORCHDYNAMO_DISABLE"] = "1"  # PyTorch would compile for minutes.
    words = [os.environ["KIT_PYTHON"], kit, "out", *words]
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)


def test_every_part_is_tried():
    assert [*PRINTED] == [*run.parts(tiny=False)] == [*run.parts(tiny=True)]


@pytest.mark.kit
@pytest.mark.parametrize("part", PRINTED)
def test_a_part_runs_alone_and_writes_one_file(packed, part, tmp_path):
    done = on_the_host(packed, tmp_path, part, "--tiny")
    assert done.returncode == 0, done.stdout + done.stderr
    [written] = (tmp_path / "out").iterdir()
    assert written.name == f"{part}.txt"
    assert re.search(PRINTED[part], written.read_text(), re.DOTALL), done.stdout


@pytest.mark.kit
def test_it_is_small_and_stops_at_once_without_a_gpu(packed, tmp_path):
    assert packed.stat().st_size < 60 * 2**20
    done = on_the_host(packed, tmp_path)
    assert (done.returncode, "JAX sees no GPU" in done.stderr) == (1, True)
    assert not [*(tmp_path / "out").iterdir()]


@pytest.mark.kit
def test_a_missing_package_is_named_before_any_part(packed, tmp_path):
    with zipfile.ZipFile(packed) as whole, zipfile.ZipFile(tmp_path / "less.pyz", "w") as less:
        for name in whole.namelist():
            if not name.startswith((f"{run.PACKAGES}/ml_collections", run.MODEL)):
                less.writestr(name, whole.read(name))
    done = on_the_host(tmp_path / "less.pyz", tmp_path, "--tiny")
    assert (done.returncode, "No module named 'ml_collections'" in done.stderr) == (1, True)
