"""A language model as a classifier: it scores the answers that follow each prompt."""

from dataclasses import dataclass

from jaxtyping import Array, PRNGKeyArray

from jaxuda.data.packing import Packed
from jaxuda.losses.sequence import segment_mean, sequence_nll
from jaxuda.models import peft, t5
from jaxuda.models.dropout import dropout_rngs
from jaxuda.models.outputs import Outputs
from jaxuda.models.peft import Params
from jaxuda.models.t5_config import T5Config


@dataclass(frozen=True)
class PromptModel:
    """Holds no arrays, so it can be a static argument and part of a fingerprint."""

    config: T5Config
    dtype: str = "float32"

    def init(self, frozen: Params, seed: int) -> Params:
        """Trainable parameters that leave the backbone's outputs as they are."""
        return peft.init_ia3(frozen)

    def __call__(
        self, frozen: Params, params: Params, batch: Packed[Array], key: PRNGKeyArray | None = None
    ) -> Outputs:
        """The encoder's mean state, and each answer's mean token log-probability.

        Dropout is on if there is a `key`.
        """
        examples, choices = batch.answer_lengths.shape
        encoded, logits = self.states_and_logits(frozen, params, batch, key)
        nll = sequence_nll(logits, batch.answers, batch.answer_segments, examples * choices)
        features = segment_mean(encoded, batch.input_segments, examples)
        nll = nll.reshape(examples, choices)
        return Outputs(features, -nll, nll[:, 0])

    def predict(self, frozen: Params, params: Params, batch: Packed[Array]) -> tuple[Array, Array]:
        outputs = self(frozen, params, batch)
        return outputs.features, outputs.scores

    def states_and_logits(
        self, frozen: Params, params: Params, batch: Packed[Array], key: PRNGKeyArray | None = None
    ) -> tuple[Array, Array]:
        choices = batch.answer_lengths.shape[1]
        encoded, logits = t5.T5(self.config, self.dtype).apply(
            {"params": frozen, peft.COLLECTION: params},
            batch.inputs,
            batch.input_segments,
            batch.answers,
            batch.answer_segments,
            answer_owners=(batch.answer_segments + choices - 1) // choices,
            rngs=dropout_rngs(key),
        )
        return encoded, logits  # type: ignore[return-value]
