"""Finished stages on disk, by fingerprint."""

from pathlib import Path

from jaxuda.models.param_files import load_params, save_params
from jaxuda.storage import read_json, write_json
from jaxuda.training.inference import Inferred
from jaxuda.training.stage import Result

_PARAMS, _OUTPUTS = "params.safetensors", "outputs.safetensors"


class Results:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __contains__(self, fingerprint: str) -> bool:
        return (self._root / fingerprint / "stage.json").is_file()

    def load(self, fingerprint: str) -> Result:
        folder = self._root / fingerprint
        params, outputs = (load_params(folder / name) for name in (_PARAMS, _OUTPUTS))
        inferred = {name: Inferred(**arrays) for name, arrays in outputs.items()}
        return Result(fingerprint, params, read_json(folder / "stage.json"), inferred)

    def save(self, result: Result) -> None:
        folder = self._root / result.fingerprint
        save_params(folder / _PARAMS, result.params)
        save_params(folder / _OUTPUTS, {name: x._asdict() for name, x in result.outputs.items()})
        write_json(folder / "stage.json", result.summary)  # Last: it marks the stage as finished.
