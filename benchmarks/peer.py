"""The same model and loss in transformers + peft: the benchmarks' peer and the tests' oracle."""

from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from flax.traverse_util import flatten_dict
from torch.nn.utils.rnn import pad_sequence

from jaxuda.data.examples import Examples
from jaxuda.data.ragged import Ragged
from jaxuda.models.peft import Params
from jaxuda.models.t5_family import hugging_face_name

_IGNORED = -100


class Peer:
    def __init__(self, folder: Path, params: Params, **options: object) -> None:
        """Starts from our IA3 values. `options` go to `from_pretrained`."""
        base = transformers.T5ForConditionalGeneration.from_pretrained(folder, **options)
        ia3 = peft.IA3Config(target_modules=["k", "v", "wo"], feedforward_modules=["wo"])
        self.model = peft.get_peft_model(base, ia3).eval()
        trainable = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        self.vectors = {}
        for path, values in flatten_dict(params).items():
            module = hugging_face_name(path).removesuffix(".weight")
            self.vectors[path] = vector = trainable.pop(f"base_model.model.{module}.ia3_l.default")
            vector.data = torch.tensor(np.asarray(values)).reshape(vector.shape)
        if trainable:
            raise ValueError(f"peft trains vectors that we lack: {list(trainable)}")

    def logits_and_nll(self, examples: Examples) -> tuple[torch.Tensor, torch.Tensor]:
        """On a batch padded to its longest. Each example has one answer."""
        inputs, labels = _padded(examples.inputs, -1), _padded(examples.answers, _IGNORED)
        logits = self.model(
            input_ids=inputs.clamp(min=0),
            attention_mask=inputs >= 0,
            decoder_input_ids=self.model.prepare_decoder_input_ids_from_labels(labels),
            use_cache=False,
        ).logits
        nll = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), reduction="none"
        )
        return logits, nll.view_as(labels).sum(1) / (labels != _IGNORED).sum(1)

    def start_training(self, learning_rate: float, warmup_steps: int, steps: int) -> None:
        self._adam = torch.optim.Adam(self.vectors.values(), learning_rate)
        self._decay = transformers.get_linear_schedule_with_warmup(self._adam, warmup_steps, steps)

    def train_step(self, examples: Examples, clip_norm: float) -> float:
        self._adam.zero_grad()
        loss = self.logits_and_nll(examples)[1].mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.vectors.values(), clip_norm)
        self._adam.step()
        self._decay.step()
        return loss.item()


def _padded(sequences: Ragged, padding: int) -> torch.Tensor:
    rows = [torch.tensor(sequences[i], dtype=torch.long) for i in range(len(sequences))]
    return pad_sequence(rows, batch_first=True, padding_value=padding)
