"""What a method is given, and the parts that it builds stages from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxuda.config.schema import Config
from jaxuda.data.domains import Domain
from jaxuda.data.examples import Corpus, label_indices
from jaxuda.data.sampling import Stream, class_balanced
from jaxuda.models.assembly import Codec
from jaxuda.models.backbone import Model
from jaxuda.models.head_model import HeadModel
from jaxuda.training.stage import Loss, Schedule, Stage

_LEARNING_RATES = {"ia3": 3e-3, "none": 5e-5}  # FEUDA's and CEPC's.


@dataclass(frozen=True)
class Task:
    """It has no field for the target's labels, so no method can train on them."""

    sources: tuple[Domain, ...]
    target_texts: tuple[str, ...]
    codec: Codec
    model: Model
    config: Config
    positive: int | None = None  # The class whose F1 counts. With none, macro-F1 does.

    @property
    def head_model(self) -> HeadModel:
        assert isinstance(self.model, HeadModel)
        return self.model

    def label_indices(self, source: Domain) -> np.ndarray:
        return label_indices(source.labels, self.codec.labels)

    def stream(self, corpus: Corpus, labels: np.ndarray | None = None) -> Stream:
        """Batches as the config asks. Without labels, balancing the classes draws uniformly."""
        train, chances = self.config.train, None
        if train.balance_classes:
            chances = class_balanced(np.zeros(len(corpus), int) if labels is None else labels)
        return Stream(corpus, train.batch_size, train.balance_lengths, chances)

    def labelled(self, source: Domain) -> Stream:
        examples = self.codec.labelled(source.texts, source.labels)
        return self.stream(examples, self.label_indices(source))

    def unlabelled(self) -> Stream:
        return self.stream(self.codec.unlabelled(self.target_texts))

    def schedule(self) -> Schedule:
        train = self.config.train
        rows = min(max(map(len, self.sources)), len(self.target_texts))
        steps = train.steps or train.epochs * max(1, rows // train.batch_size)
        rate = train.learning_rate or _LEARNING_RATES[self.config.model.peft]
        return Schedule(steps, rate, int(train.warmup * steps), train.clip_norm)

    def stage(self, name: str, loss: Loss, streams: Mapping[str, Stream], **fields: Any) -> Stage:
        """A stage with the task's model, schedule and seed, unless `fields` has others."""
        usual: dict[str, Any] = {
            "model": self.model,
            "schedule": self.schedule(),
            "seed": self.config.seed,
        }
        return Stage(name, loss=loss, streams=streams, **usual | fields)
