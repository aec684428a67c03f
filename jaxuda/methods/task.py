"""What a method is given, and the parts that it builds stages from."""

from dataclasses import dataclass

from jaxuda.config.schema import Config
from jaxuda.data.domains import Domain
from jaxuda.data.examples import Corpus
from jaxuda.data.prompts import Prompt
from jaxuda.data.sampling import Stream
from jaxuda.models.prompt_model import PromptModel
from jaxuda.training.stage import Loss, Result, Schedule, Stage


@dataclass(frozen=True)
class Task:
    """It has no field for the target's labels, so no method can train on them."""

    sources: tuple[Domain, ...]
    target_texts: tuple[str, ...]
    prompt: Prompt
    model: PromptModel
    config: Config

    def stage(
        self, name: str, loss: Loss, corpora: dict[str, Corpus], start: Result | None = None
    ) -> Stage:
        """A stage with the config's schedule and seed, and a stream for each corpus."""
        train = self.config.train
        streams = {
            key: Stream(corpus, train.batch_size, train.balance_lengths)
            for key, corpus in corpora.items()
        }
        warmup_steps = int(train.warmup * train.steps)
        schedule = Schedule(train.steps, train.learning_rate, warmup_steps, train.clip_norm)
        return Stage(name, self.model, loss, streams, schedule, self.config.seed, start=start)
