"""Prediction from raw texts, beside each peer's fastest. compare.py is its command."""

import argparse
import functools
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.speed.ours import Predict, our_prediction
from benchmarks.speed.peer.servers import onnx_classifier, sentence_encoder
from benchmarks.speed.peer.steps import ATTENTIONS, TOLERANCES, Trainer
from benchmarks.speed.racing import Side, fastest, print_row, race, speed_up
from benchmarks.speed.workloads import Prepared
from jaxuda.data.domains import Text
from jaxuda.models.classifiers import HeadModel
from jaxuda.models.peft import Params

_MOST_ERROR = 0.3  # Scores of other texts or weights would give about 1.4.
_BATCH_SIZES = {"cpu": (8, 32), "cuda": (128, 512)}

Form = tuple[object, ...]


def _sides(ways: dict, texts: Sequence[Text]) -> dict:
    return {name: lambda _, way=way: len(way(texts)) for name, way in ways.items()}


def _fastest_on(ways: dict, texts: Sequence[Text]) -> Any:
    return fastest(race(_sides(ways, texts), turns=1))


def _check_same(theirs: np.ndarray, ours: np.ndarray, peer: str) -> None:
    """In how the scores vary between texts, which is little for an untrained head."""
    varying = theirs - theirs.mean(axis=0)
    error = np.linalg.norm(ours - ours.mean(axis=0) - varying) / np.linalg.norm(varying)
    assert error < _MOST_ERROR, f"{peer} gives other scores, by {error:.0%} of their spread."


def _pytorch_ways(
    prepared: Prepared, new_trainer: Callable[[str], Trainer], sizes: Sequence[int]
) -> dict[Form, Predict]:
    def predict(trainer: Trainer, attention: str, size: int, texts: Sequence[Text]) -> np.ndarray:
        trainer.use_attention(attention)
        return trainer.predict(prepared.codec.unlabelled(texts), size)

    ways: dict[Form, Predict] = {}
    for dtype in TOLERANCES:
        trainer = new_trainer(dtype)
        trainer.for_prediction()
        for attention in ATTENTIONS:
            for size in sizes:
                ways[dtype, attention, size] = functools.partial(predict, trainer, attention, size)
    return ways


def _other_ways(
    prepared: Prepared, folder: Path, new_trainer: Callable[[str], Trainer], dtype: str, size: int
) -> dict[str, Predict]:
    """Those that can serve this model here, with PyTorch's best dtype and batch size."""
    codec, ways = prepared.codec, {}
    if not isinstance(prepared.stage.model, HeadModel):
        return ways
    trainer = new_trainer("float32")
    trainer.for_prediction()
    if any(folder.glob("tokenizer*")):  # Random weights come with none.
        encode = sentence_encoder(folder, trainer.device, dtype, codec.max_length)
        ways["sentence-transformers"] = lambda texts: encode(texts, size)
    if trainer.device == "cpu" and all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        score = onnx_classifier(trainer, codec.unlabelled(prepared.texts[:4]))
        ways["ONNX Runtime"] = lambda texts: score(codec.unlabelled(texts), size)
    return ways


def compare_prediction(
    name: str,
    prepared: Prepared,
    frozen: Params,
    ours: Side,
    folder: Path,
    new_trainer: Callable[[str], Trainer],
    flags: argparse.Namespace,
) -> None:
    _, stage, codec, texts = prepared
    sizes = _BATCH_SIZES["cpu" if jax.default_backend() == "cpu" else "cuda"]
    eager = _pytorch_ways(prepared, new_trainer, sizes)
    # The dtype and the attention are settled on a few texts. A batch's padding needs them all.
    few = texts[:: max(1, len(texts) // (3 * sizes[0]))]
    dtype, attention, _ = _fastest_on(
        {form: way for form, way in eager.items() if form[2] == sizes[0]}, few
    )
    exact = eager["float32", attention, sizes[0]]
    eager = {size: eager[dtype, attention, size] for size in sizes}
    size = _fastest_on(eager, texts)
    ways = {"eager": eager[size]}
    if not flags.eager:
        trainer = new_trainer(dtype)
        trainer.for_prediction()
        trainer.use_attention(attention)
        trainer.compile()
        ways["compiled"] = lambda texts: trainer.predict(codec.unlabelled(texts), size)
    ways |= _other_ways(prepared, folder, new_trainer, dtype, size)

    expected = our_prediction(prepared, frozen)(few)
    _check_same(exact(few), expected, "PyTorch")
    if "ONNX Runtime" in ways:
        _check_same(ways["ONNX Runtime"](few), expected, "ONNX Runtime")
    rates = race({"ours": ours} | _sides(ways, texts), flags.turns)
    mode = fastest({mode: rates[mode] for mode in ("eager", "compiled") if mode in rates})
    ratios = (speed_up(rates, peer) for peer in (mode, "sentence-transformers", "ONNX Runtime"))
    form = f"{dtype}, {attention}, {mode}, batches of {size}"
    print_row(name, stage.model.dtype, f"{np.median(rates['ours']):,.0f}", *ratios, form)
