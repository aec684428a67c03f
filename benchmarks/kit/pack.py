"""Packs the GPU benchmark into one file, for a host that has no network.

python -m benchmarks.kit.pack [--output jaxuda-kit.pyz] [--python 3.12]

It holds the code, the wheels that such a host usually lacks, the data, and all-MiniLM-L6-v2 in
float16. On the host, `python3 jaxuda-kit.pyz OUTPUT_FOLDER` runs it. See run.py.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
import zipapp
from pathlib import Path

import numpy as np
import safetensors.numpy

import jaxuda
from benchmarks.kit import run
from benchmarks.speed.racing import ROOT
from jaxuda.config.freeze import freeze
from jaxuda.models.pretrained.hub import find_pretrained
from jaxuda.runs.inputs import Inputs
from jaxuda.system.storage import cache_folder

MOST_BYTES = 60 * 2**20
_CODE = "jaxuda", "configs", "benchmarks"
_WHEELS = "ml_collections pydantic pydantic_core annotated_types typing_inspection "
_WHEELS += "typing_extensions tensorboardX chardet"
_PLATFORMS = "manylinux_2_28_x86_64", "manylinux2014_x86_64"
# The files that each config reads.
_DATA = {
    "feuda/amazon": [f"amazon/{x}.task.{y}" for x in ("apparel", "MR") for y in ("train", "test")],
    "cepc/incident": ["cepc/crisis.dataset"],
}


def pack(output: Path, python: str = "3.12") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        kit = Path(scratch)
        for name in _CODE:
            shutil.copytree(ROOT / name, kit / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "launch.py", kit)
        shutil.copy(run.__file__, kit / "__main__.py")
        _add_wheels(kit / run.PACKAGES, python)
        _add_data(kit / run.DATA)
        _add_model(kit / run.MODEL)
        zipapp.create_archive(kit, output, compressed=True)
    if output.stat().st_size >= MOST_BYTES:
        sys.exit(f"{output} has grown beyond {MOST_BYTES >> 20} MiB.")


def _add_wheels(folder: Path, python: str) -> None:
    """Unpacked, in the versions that are installed here, so that the host needs no pip."""
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in _WHEELS.split()]
    words = ["install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    words += ["--target", str(folder), "--python-version", python]
    words += [f"--platform={platform}" for platform in _PLATFORMS]
    subprocess.run([sys.executable, "-m", "pip", *words, *pinned], check=True)


def _add_data(folder: Path) -> None:
    found = Path(os.environ.get("JAXUDA_DATA") or cache_folder() / "data").expanduser()
    for config, names in _DATA.items():
        Inputs().problem(freeze(jaxuda.get_config(config)))  # Downloads any that are missing.
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(found / name, folder / name)


def _add_model(folder: Path) -> None:
    files = find_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    others = shutil.ignore_patterns("*.safetensors", "*.bin", "*.h5", "*.ot", "onnx", "openvino")
    shutil.copytree(files.folder, folder, ignore=others)
    [weights] = files.weight_files
    tensors = safetensors.numpy.load_file(weights)
    halved = {name: x.astype(np.float16) for name, x in tensors.items() if x.dtype == np.float32}
    safetensors.numpy.save_file(halved, folder / "model.safetensors", {"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("jaxuda-kit.pyz"))
    parser.add_argument("--python", default="3.12", help="the host's version")
    flags = parser.parse_args()
    pack(flags.output, flags.python)
    print(f"{flags.output}: {flags.output.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
