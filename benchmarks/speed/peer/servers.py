"""Other libraries that predict with an encoder: sentence-transformers and ONNX Runtime."""

import io
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed.peer.models import padded
from benchmarks.speed.peer.steps import Trainer, by_length, token_rows
from jaxuda.data.batches.examples import Examples


def sentence_encoder(
    folder: Path, device: str, dtype: str, max_length: int
) -> Callable[[Sequence[str], int], np.ndarray]:
    """From texts and a batch size to vectors. The head, which it leaves out, costs next to none."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), device=device, model_kwargs={"dtype": dtype})
    model.max_seq_length = max_length
    return lambda texts, batch_size: model.encode(list(texts), batch_size=batch_size)


class _Classifier(torch.nn.Module):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self.parts, self._trainer = trainer.modules, trainer

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self._trainer.log_probabilities(input_ids, attention_mask)


def onnx_classifier(trainer: Trainer, sample: Examples) -> Callable[[Examples, int], np.ndarray]:
    """From examples and a batch size to scores. Its CPU kernels take no bfloat16."""
    import onnxruntime

    inputs, exported = padded(token_rows(sample.inputs), "cpu"), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Classifier(trainer).eval(),
            tuple(inputs.values()),
            exported,
            input_names=[*inputs],
            dynamic_axes={name: {0: "texts", 1: "tokens"} for name in inputs},
            dynamo=False,
        )
    session = onnxruntime.InferenceSession(exported.getvalue())

    def score(examples: Examples) -> np.ndarray:
        given = padded(token_rows(examples.inputs), "cpu")
        return session.run(None, {name: x.numpy() for name, x in given.items()})[0]

    return lambda examples, batch_size: by_length(score, examples, batch_size)
