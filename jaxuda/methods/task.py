"""What a method is given, and the parts that it builds stages from."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxuda.config.schema import Config
from jaxuda.data.batches.examples import Corpus, Examples, label_indices
from jaxuda.data.batches.sampling import Stream, class_balanced
from jaxuda.data.domains import Domain, Text, pool
from jaxuda.data.text.codecs import Codec
from jaxuda.models.classifiers import HeadModel, Model
from jaxuda.models.families import family_of
from jaxuda.system import hosts
from jaxuda.training.stage import EXTRA, Loss, Result, Schedule, Stage, Trained, no_loss


@dataclass(frozen=True)
class Task:
    """It has no field for the target's labels, so no method can train on them."""

    sources: tuple[Domain, ...]
    target_texts: tuple[Text, ...]
    codec: Codec
    model: Model
    config: Config
    positive: int | None = None  # The class whose F1 counts. With none, macro-F1 does.
    held_out: tuple[Domain, ...] = ()  # Source rows to check a model on, and never to train on.
    withheld_texts: tuple[Text, ...] = ()  # The sources' rows beyond `data.shots`.
    streams: dict[Hashable, Stream] = field(default_factory=dict, repr=False)  # Of a whole sweep.

    @property
    def source_texts(self) -> tuple[Text, ...]:
        return pool(self.sources).texts + self.withheld_texts

    @property
    def head_model(self) -> HeadModel:
        assert isinstance(self.model, HeadModel)
        return self.model

    def weight(self, usual: float = 1.0) -> float:
        """`alignment.weight`, or else the method's own."""
        given = self.config.alignment.weight
        return usual if given is None else given

    def same_on_all_hosts(self, values: np.ndarray) -> np.ndarray:
        """For array work that decides a later stage, which each host might round differently."""
        return np.array(hosts.on_first(values.tolist), values.dtype)

    def label_indices(self, source: Domain) -> np.ndarray:
        return label_indices(source.labels, self.codec.labels)

    def stream(self, corpus: Corpus, labels: np.ndarray | None = None) -> Stream:
        """Batches as the config asks. Without labels, balancing the classes draws uniformly."""
        train, chances = self.config.train, None
        if train.balance_classes:
            chances = class_balanced(np.zeros(len(corpus), int) if labels is None else labels)
        drawing = train.batch_size, train.balance_lengths, chances, train.row_width
        return Stream(corpus, *drawing, train.paired_batches)

    def shared(self, key: Hashable, build: Callable[[], Stream]) -> Stream:
        """Builds a stream once for all of a sweep's runs. `key` names its texts and their form."""
        train = self.config.train
        drawing = train.batch_size, train.balance_classes, train.balance_lengths, train.row_width
        if (key := (key, self.codec, drawing, train.paired_batches)) not in self.streams:
            self.streams[key] = build()
        return self.streams[key]

    def labelled(self, source: Domain | None = None, *, scores: bool = False) -> Stream:
        """One source or all. With `scores`, a prompt classifier scores the wrong labels too."""
        rows = source or pool(self.sources)
        return self.shared(
            ("labelled", rows, scores),
            lambda: self.stream(
                self.codec.labelled(rows.texts, rows.labels, scores), self.label_indices(rows)
            ),
        )

    def unlabelled(self, *, scores: bool = True) -> Stream:
        """The target. Without `scores`, a prompt classifier gives only features."""
        return self.shared(
            ("unlabelled", self.target_texts, scores),
            lambda: self.stream(self.codec.unlabelled(self.target_texts, scores)),
        )

    def schedule(self) -> Schedule:
        train = self.config.train
        rows = min(max(map(len, self.sources)), len(self.target_texts))
        steps = train.steps or train.epochs * max(1, rows // train.batch_size)
        usual = train.learning_rate_for(self.model.peft, isinstance(self.model, HeadModel))
        own = family_of(self.model.config).learning_rates.get(self.model.peft)
        rate = train.learning_rate or own or usual
        warmup = int(train.warmup * steps)
        return Schedule(steps, rate, warmup, train.clip_norm, microbatches=train.microbatches)

    def stage(self, name: str, loss: Loss, streams: Mapping[str, Stream], **fields: Any) -> Stage:
        """A stage with the task's model, schedule and seed, unless `fields` has others."""
        usual: dict[str, Any] = {
            "model": self.model,
            "schedule": self.schedule(),
            "seed": self.config.seed,
        }
        return Stage(name, loss=loss, streams=streams, **usual | fields)

    def scoring(self, name: str, result: Result, outputs: Mapping[str, Examples]) -> Stage:
        """A stage of no steps. With outputs of its own, the trained one could not be shared."""
        fields: dict[str, Any] = {"start": result, "outputs": outputs, "keep_params": False}
        return Stage(name, self.model, no_loss, {}, Schedule(0, 0.0, 0, 0.0), 0, **fields)

    def trained(self, result: Result) -> Trained:
        """The task's model as a stage left it."""
        return Trained(self.model, {k: v for k, v in result.params.items() if k != EXTRA})
