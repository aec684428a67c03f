"""A stage's train step and a model's prediction, through transformers + peft."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.peer import losses as peer_losses
from benchmarks.peer.models import Peer, Tuning, padded
from jaxuda.data.batches.examples import LABEL, Examples, Ragged
from jaxuda.models.classifiers import ENCODERS, HEADS, HeadModel
from jaxuda.models.peft import Params
from jaxuda.training.stage import Stage

Batch = Mapping[str, Examples]

_RATES = "dropout", "dropout_rate", "dropout_prob", "pdrop"  # How their keys end.
_PREDICTED_AT_ONCE = {"cpu": 16, "cuda": 128}


def _rows(side: Ragged) -> list[Tensor]:
    return [torch.from_numpy(side[i].astype(np.int64)) for i in range(len(side))]


class Trainer:
    """`params` are ours at their start. Of a fully tuned model, only the heads are read."""

    def __init__(self, folder: Path, stage: Stage, params: Params, device: str) -> None:
        self.stage, self.device, model = stage, device, stage.model
        self._half = model.dtype == "bfloat16"
        config = transformers.AutoConfig.from_pretrained(folder)
        if model.config == model.config.with_dropout(rate := model.config.dropout):
            config.update({key: rate for key in config.to_dict() if key.endswith(_RATES)})
        if isinstance(model, HeadModel):
            self.networks = [
                transformers.AutoModel.from_pretrained(folder, config=config)
                for _ in params[ENCODERS]
            ]
            for network, own in zip(self.networks, params[ENCODERS].values(), strict=True):
                if model.peft != "none":
                    Tuning(network, own)
            self._heads = [_head(params[HEADS][name]) for name in params[HEADS]]
        else:
            self._peer = Peer(folder, params, dtype=model.dtype, config=config)
            for tensor in self._peer.tuning.tensors.values():
                tensor.data = tensor.data.float()
            self.networks, self._heads = [self._peer.model], []
        self.modules = nn.ModuleList([*self.networks, *self._heads]).to(device)
        self._trained = [p for p in self.modules.parameters() if p.requires_grad]
        schedule = stage.schedule
        self._adam = torch.optim.Adam(self._trained, schedule.learning_rate, fused=True)
        self._decay = transformers.get_linear_schedule_with_warmup(
            self._adam, schedule.warmup_steps, schedule.steps
        )

    def step(self, batch: Batch) -> None:
        self._adam.zero_grad()
        self.loss(batch, progress=0.5).backward()
        nn.utils.clip_grad_norm_(self._trained, self.stage.schedule.clip_norm)
        self._adam.step()
        self._decay.step()

    def loss(self, batch: Batch, progress: float) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, self._half):
            return getattr(self, f"_{self.stage.loss.__name__}")(batch, progress)

    @torch.inference_mode()
    def predict(self, examples: Examples) -> np.ndarray:
        """Each class's score, on batches of texts sorted by length. An input is encoded once."""
        order, size = np.argsort(examples.inputs.lengths), _PREDICTED_AT_ONCE[self.device]
        with torch.autocast(self.device, torch.bfloat16, self._half):
            parts = [
                self._scores(examples.take(order[i : i + size])) for i in range(0, len(order), size)
            ]
        return torch.cat(parts).float().cpu().numpy()[np.argsort(order)]

    def _inputs(self, examples: Examples) -> dict[str, Tensor]:
        return padded(_rows(examples.inputs), self.device)

    def _column(self, examples: Examples, name: str) -> Tensor:
        return torch.tensor(examples.values[name], dtype=torch.long, device=self.device)

    def _vectors(self, examples: Examples, encoder: int = 0) -> Tensor:
        inputs, pooling = self._inputs(examples), self.stage.model.pooling
        found, mask = self.networks[encoder](**inputs), inputs["attention_mask"][..., None]
        if pooling.mode == "pooler":
            return found.pooler_output
        assert pooling.mode == "mean"
        mean = (found.last_hidden_state * mask).sum(1) / mask.sum(1)
        return nn.functional.normalize(mean) if pooling.normalise else mean

    def _logits(self, vectors: Tensor, head: int = 0) -> Tensor:
        return self._heads[head](vectors * self.stage.model.pooling.scale(vectors.shape[1]))

    def _encode(self, examples: Examples) -> tuple[tuple[Tensor, ...], Tensor]:
        inputs = self._inputs(examples)
        found = self.networks[0].encoder(**inputs, output_hidden_states=True)
        return found.hidden_states[1:], inputs["attention_mask"]

    def _answer_nll(self, memory: Tensor, mask: Tensor, examples: Examples) -> Tensor:
        model = self.networks[0]
        labels = pad_sequence(_rows(examples.answers), True, -100).to(self.device)
        logits = model(
            encoder_outputs=(memory.repeat_interleave(examples.choices, 0),),
            attention_mask=mask.repeat_interleave(examples.choices, 0),
            decoder_input_ids=model.prepare_decoder_input_ids_from_labels(labels),
            use_cache=False,
        ).logits
        nll = nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return nll.view_as(labels).sum(1) / (labels >= 0).sum(1)

    def _scores(self, examples: Examples) -> Tensor:
        if self._heads:
            return self._logits(self._vectors(examples)).float().log_softmax(-1)
        states, mask = self._encode(examples)
        return -self._answer_nll(states[-1], mask, examples).view(len(examples), -1)

    def _supervised_loss(self, batch: Batch, progress: float) -> Tensor:
        examples = batch["examples"]
        if not self._heads:
            return self._peer.logits_and_nll(examples)[1].mean()
        logits = self._logits(self._vectors(examples))
        return nn.functional.cross_entropy(logits, self._column(examples, LABEL))

    def _traded_loss(self, batch: Batch, progress: float) -> Tensor:
        """FEUDA's MMD baseline. The target goes through the encoder alone."""
        sides = [self._encode(batch[name]) for name in ("source", "target")]
        means = [
            [(layer * mask[..., None]).sum(1) / mask.sum(1, keepdim=True) for layer in states]
            for states, mask in sides
        ]
        scales = self.stage.options.scales
        divergence = sum(peer_losses.mmd(*pair, scales) for pair in zip(*means, strict=True))
        nll = self._answer_nll(sides[0][0][-1], sides[0][1], batch["source"]).mean()
        share = math.tanh(5 * progress)
        return share * nll + (1 - share) * self.stage.options.weight * divergence

    def _aligned(self, source: Examples, target: Tensor, weight: float, head: int = 0) -> Tensor:
        vectors = self._vectors(source, self.stage.model.ensemble.encoders[head])
        nll = nn.functional.cross_entropy(self._logits(vectors, head), self._column(source, LABEL))
        return nll + weight * peer_losses.coral(vectors, target)

    def _aligned_loss(self, batch: Batch, progress: float) -> Tensor:
        """CEPC's grid."""
        target = self._vectors(batch["target"])
        return self._aligned(batch["source"], target, self.stage.options.weight)

    def _cepc_loss(self, batch: Batch, progress: float) -> Tensor:
        options, readers = self.stage.options, self.stage.model.ensemble.encoders
        encoded = [self._vectors(batch["target"], e) for e in range(len(self.networks))]
        logits = [self._logits(encoded[e], head) for head, e in enumerate(readers)]
        count = len(options.alignments)
        total = sum(
            self._aligned(batch[f"source_{i}"], encoded[readers[i]], own.weight, i)
            for i, own in enumerate(options.alignments)
        )
        teachers = self._column(batch["target"], "teacher")
        pairing = peer_losses.pairwise_kl(torch.stack(logits[:count]), teachers)
        alpha = options.alpha * 2 / (1 + math.exp(10 * progress))
        return total + alpha * pairing + peer_losses.medium_loss(logits[:count], logits[count:])


def _head(params: Params) -> nn.Module:
    layers: list[nn.Module] = []
    for weights in params.values():
        layer = nn.Linear(*weights["kernel"].shape)
        layer.load_state_dict(
            {"weight": torch.tensor(weights["kernel"].T), "bias": torch.tensor(weights["bias"])}
        )
        layers += [layer, nn.Tanh()]
    return nn.Sequential(*layers[:-1])
