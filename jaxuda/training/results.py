"""The stages that have ended, on disk, by fingerprint."""

from pathlib import Path
from typing import Any

from jaxuda.errors import DivergedError
from jaxuda.models.param_files import load_params, save_params
from jaxuda.models.peft import Params
from jaxuda.storage import read_json, write_json
from jaxuda.training.inference import Inferred
from jaxuda.training.stage import Result

_PARAMS, _OUTPUTS = "params.safetensors", "outputs.safetensors"
_SUMMARY = "stage.json"  # Written last: it marks the stage as ended.


class Results:
    def __init__(self, root: Path) -> None:
        self._root = root

    def summaries(self, fingerprints: list[str]) -> dict[str, dict[str, Any]]:
        """Of those that have ended."""
        paths = {name: self._root / name / _SUMMARY for name in fingerprints}
        return {name: read_json(path) for name, path in paths.items() if path.exists()}

    def outcome(self, fingerprint: str, summary: dict[str, Any]) -> Result | DivergedError:
        if "failure" in summary:
            return DivergedError(summary["failure"])
        folder = self._root / fingerprint
        return Result(
            fingerprint,
            summary,
            lambda: load_params(folder / _PARAMS),
            lambda: {name: Inferred(**x) for name, x in load_params(folder / _OUTPUTS).items()},
        )

    def save(
        self, name: str, summary: dict[str, Any], params: Params, outputs: dict[str, Inferred]
    ) -> None:
        folder = self._root / name
        save_params(folder / _PARAMS, params)
        save_params(folder / _OUTPUTS, {name: x._asdict() for name, x in outputs.items()})
        write_json(folder / _SUMMARY, summary)

    def save_failure(self, name: str, message: str) -> None:
        """So that a sweep that grows does not train it again, to the same end."""
        write_json(self._root / name / _SUMMARY, {"failure": message})
