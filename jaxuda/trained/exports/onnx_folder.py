"""Converts a head classifier's PyTorch export into a folder for ONNX Runtime."""

import importlib.util
from pathlib import Path

from jaxuda.data.text.tokenizer_files import WHOLE
from jaxuda.errors import UsageError
from jaxuda.models.classifiers import HeadModel
from jaxuda.models.pretrained import hub
from jaxuda.system.storage import read_json, write_json
from jaxuda.trained.exports.script import load_script, quietly, write_script_and_card
from jaxuda.trained.exports.tokenizer_files import with_frame
from jaxuda.trained.predictor import Predictor

_EXTRA = "torch", "peft", "onnx", "onnxscript", "onnxruntime"
_DESCRIBED = "base", "labels", "columns", "max_length", "frame", "tokens"


def check_convertible(saved: Predictor) -> None:
    if not isinstance(saved.trained.model, HeadModel):
        raise UsageError(
            "This model answers a prompt, and only a head classifier exports to ONNX. Train one "
            "with --config.model.classifier=head, or with adapt's default model."
        )
    if not saved.codec.tokenizer.backend:
        raise UsageError("This model's tokenizer runs only in Python, so export it for PyTorch.")
    if lacking := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        names = ", ".join(lacking)
        raise UsageError(f'Converting to ONNX needs {names}. Run: pip install "jaxuda[onnx]"')


def convert(
    exported: Path, folder: Path, saved: Predictor, base: hub.Pretrained, int8: bool
) -> Path:
    """Gives the new `folder`."""
    folder.mkdir()
    codec = saved.codec
    with quietly():
        from jaxuda.trained.exports.onnx_graph import write_graph  # Late: it needs the extra.

        write_graph(load_script(exported, base), codec.max_length, folder / "model.onnx", int8)

    tokenizer = with_frame(codec.tokenizer.backend, codec)
    tokenizer.enable_truncation(codec.max_length)
    tokenizer.save(str(folder / WHOLE))
    described = read_json(exported / hub.EXPORTED)
    description = {key: described[key] for key in _DESCRIBED} | {"int8": int8}
    write_json(folder / hub.EXPORTED, description)
    write_script_and_card(folder, saved, "onnx", description)
    return folder
