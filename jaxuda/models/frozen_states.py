"""What a pretrained network makes of a text, untrained: the features for a linear probe."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from jaxuda.losses.sequence import segment_mean
from jaxuda.models.classifiers import Batch, PromptModel
from jaxuda.models.peft import Params
from jaxuda.system.fingerprint import identity

# Shares of the depth. The last layer alone has specialised in its pretraining task.
_DEPTHS = 3 / 6, 4 / 6, 5 / 6, 6 / 6


@identity("FrozenStates")
@dataclass(frozen=True)
class FrozenStates(PromptModel):
    """It has no parameters of its own, and scores no class."""

    def init(self, frozen: Params, seed: int) -> Params:
        return {}

    def predict(self, frozen: Params, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The mean states of four layers and, after a question, the state that would answer it."""
        found = self.activations(frozen, params, batch)
        parts = [found.layers[math.ceil(depth * len(found.layers)) - 1] for depth in _DEPTHS]
        if found.readout:
            parts.append(segment_mean(found.readout.states, batch.answer_segments, batch.examples))
        return jnp.concatenate(parts, axis=1), jnp.zeros((batch.examples, 1))


def states_width(model: FrozenStates, is_asked: bool) -> int:
    return model.config.width * (len(_DEPTHS) + is_asked)
