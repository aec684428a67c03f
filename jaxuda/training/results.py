"""Finished stages on disk, by fingerprint."""

from pathlib import Path

from jaxuda.models.param_files import load_params, save_params
from jaxuda.storage import read_json, write_json
from jaxuda.training.stage import Result


class Results:
    def __init__(self, root: Path) -> None:
        self._root = root

    def __contains__(self, fingerprint: str) -> bool:
        return (self._root / fingerprint / "stage.json").is_file()

    def load(self, fingerprint: str) -> Result:
        folder = self._root / fingerprint
        params = load_params(folder / "params.safetensors")
        return Result(fingerprint, params, read_json(folder / "stage.json"))

    def save(self, result: Result) -> None:
        folder = self._root / result.fingerprint
        save_params(folder / "params.safetensors", result.params)
        write_json(folder / "stage.json", result.summary)  # Last: it marks the stage as finished.
