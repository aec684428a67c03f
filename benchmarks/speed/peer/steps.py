"""A stage's train step and a model's prediction, through transformers + peft."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
import transformers
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed.peer import losses as peer_losses
from benchmarks.speed.peer.models import Peer, Tuning, padded
from jaxuda.data.batches.examples import LABEL, Examples, Ragged
from jaxuda.models.classifiers import ENCODERS, HEADS, HeadModel
from jaxuda.models.peft import Params
from jaxuda.training.stage import Stage

Batch = Mapping[str, Examples]

TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}  # Of a loss, in each dtype that the peer tries.
ATTENTIONS = "sdpa", "eager"

_RATES = "dropout", "dropout_rate", "dropout_prob", "pdrop"  # How their keys end.


def token_rows(side: Ragged) -> list[Tensor]:
    return [torch.from_numpy(side[i].astype(np.int64)) for i in range(len(side))]


def by_length(
    score: Callable[[Examples], np.ndarray], examples: Examples, batch_size: int
) -> np.ndarray:
    """Scores them in batches of texts that are sorted by length."""
    order = np.argsort(examples.inputs.lengths)
    batches = np.split(order, range(batch_size, len(order), batch_size))
    return np.concatenate([score(examples.take(batch)) for batch in batches])[np.argsort(order)]


class Trainer:
    """`params` are ours at their start. Full tuning reads only their heads and pooler."""

    def __init__(self, folder: Path, stage: Stage, params: Params, device: str, dtype: str) -> None:
        self.stage, self.device, model = stage, device, stage.model
        self._half = dtype == "bfloat16"
        # As ours are: frozen weights in the dtype of the products, and trained ones in float32.
        stored = "float32" if model.peft == "none" else dtype
        config = transformers.AutoConfig.from_pretrained(folder)
        if model.config == model.config.with_dropout(rate := model.config.dropout):
            config.update({key: rate for key in config.to_dict() if key.endswith(_RATES)})
        if isinstance(model, HeadModel):
            self.networks = [
                transformers.AutoModel.from_pretrained(folder, config=config, dtype=stored)
                for _ in params[ENCODERS]
            ]
            for network, own in zip(self.networks, params[ENCODERS].values(), strict=True):
                if model.peft != "none":
                    Tuning(network, own)
                elif getattr(network, "pooler", None):  # transformers makes up one that is missing.
                    Tuning(network, {"pooler": own["pooler"]})
            self._heads = [_head(params[HEADS][name]) for name in params[HEADS]]
        else:
            self._peer = Peer(folder, params, dtype=stored, config=config)
            self.networks, self._heads = [self._peer.model], []
        self.modules = nn.ModuleList([*self.networks, *self._heads]).to(device)
        self._trained = [p for p in self.modules.parameters() if p.requires_grad]
        for tensor in self._trained:
            tensor.data = tensor.data.float()
        schedule = stage.schedule
        self._adam = torch.optim.Adam(self._trained, schedule.learning_rate, fused=True)
        self._decay = transformers.get_linear_schedule_with_warmup(
            self._adam, schedule.warmup_steps, schedule.steps
        )

    def use_attention(self, kind: str) -> None:
        for module in self.modules.modules():  # A T5's towers have configs of their own.
            if isinstance(module, transformers.PreTrainedModel):
                module.set_attn_implementation(kind)

    def compile(self) -> None:
        """Each tower, since a loss may call one alone."""
        for module in self.modules.modules():
            inner = (x for x in module.modules() if isinstance(x, transformers.PreTrainedModel))
            if [*inner] == [module]:
                module.compile(dynamic=True)

    def for_prediction(self) -> None:
        """As a model is served: with its adapters merged, and all of it in one dtype."""
        for module in self.modules.modules():
            if isinstance(module, BaseTunerLayer):
                module.merge()
        self.modules.eval().to(torch.bfloat16 if self._half else torch.float32)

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
    def predict(self, examples: Examples, batch_size: int) -> np.ndarray:
        """Each class's score. An input is encoded once."""
        return by_length(
            lambda some: self._scores(some).float().cpu().numpy(), examples, batch_size
        )

    def _inputs(self, examples: Examples) -> dict[str, Tensor]:
        return padded(token_rows(examples.inputs), self.device)

    def _column(self, examples: Examples, name: str) -> Tensor:
        return torch.tensor(examples.values[name], dtype=torch.long, device=self.device)

    def _vectors(self, examples: Examples, encoder: int = 0) -> Tensor:
        return self._pooled(self._inputs(examples), encoder)

    def log_probabilities(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Of a head classifier."""
        vectors = self._pooled({"input_ids": input_ids, "attention_mask": attention_mask}, 0)
        return self._logits(vectors).float().log_softmax(-1)

    def _pooled(self, inputs: dict[str, Tensor], encoder: int) -> Tensor:
        pooling = self.stage.model.pooling
        found, mask = self.networks[encoder](**inputs), inputs["attention_mask"][..., None]
        if pooling.mode == "pooler":
            return found.pooler_output
        assert pooling.mode == "mean"
        mean = (found.last_hidden_state * mask).sum(1) / mask.sum(1)
        return nn.functional.normalize(mean) if pooling.normalise else mean

    def _logits(self, vectors: Tensor, head: int = 0) -> Tensor:
        return self._heads[head](
            vectors * self.stage.model.pooling.scale(self.stage.model.config.width)
        )

    def _encode(self, examples: Examples) -> tuple[tuple[Tensor, ...], Tensor]:
        inputs = self._inputs(examples)
        found = self.networks[0].encoder(**inputs, output_hidden_states=True)
        return found.hidden_states[1:], inputs["attention_mask"]

    def _answer_nll(self, memory: Tensor, mask: Tensor, examples: Examples) -> Tensor:
        model = self.networks[0]
        labels = pad_sequence(token_rows(examples.answers), True, -100).to(self.device)
        logits = model(
            encoder_outputs=(memory.repeat_interleave(examples.choices, 0),),
            attention_mask=mask.repeat_interleave(examples.choices, 0),
            decoder_input_ids=model.prepare_decoder_input_ids_from_labels(labels),
            use_cache=False,
        ).logits
        nll = nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), labels.flatten(), reduction="none"
        )
        return nll.view_as(labels).sum(1) / (labels >= 0).sum(1)

    def _scores(self, examples: Examples) -> Tensor:
        if self._heads:
            return self.log_probabilities(**self._inputs(examples))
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
