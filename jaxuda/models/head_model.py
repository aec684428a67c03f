"""Encoders with classification heads: one of each, or an ensemble that votes."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxuda.data.examples import LABEL
from jaxuda.data.packing import Packed
from jaxuda.models import bert, peft
from jaxuda.models.bert_config import BertConfig
from jaxuda.models.dropout import Dropout, dropout_rngs
from jaxuda.models.outputs import Outputs
from jaxuda.models.peft import Params
from jaxuda.models.perceptron import init_perceptron, perceptron

ENCODERS, HEADS = "encoders", "heads"


@dataclass(frozen=True)
class Ensemble:
    """Head h reads encoder `encoders[h]`, so heads that name one encoder share its parameters."""

    encoders: tuple[int, ...] = (0,)
    weights: tuple[float, ...] = ()  # Of each head's probabilities. Equal by default.
    majority: bool = False  # Whether the heads vote, with probabilities only to break ties.


@dataclass(frozen=True)
class HeadModel:
    """Holds no arrays, so it can be a static argument and part of a fingerprint."""

    config: BertConfig
    dtype: str = "float32"
    peft: Literal["ia3", "none"] = "ia3"
    classes: int = 2
    head: Literal["linear", "tanh"] = "linear"
    ensemble: Ensemble = Ensemble()

    def init(self, frozen: Params, seed: int) -> Params:
        """Encoders that equal the backbone, and random heads."""
        encoder = frozen if self.peft == "none" else peft.init_ia3(frozen)
        width, readers = self.config.width, self.ensemble.encoders
        sizes = (width, width, self.classes) if self.head == "tanh" else (width, self.classes)
        rng = np.random.default_rng(seed)
        return {
            ENCODERS: {str(index): encoder for index in sorted(set(readers))},
            HEADS: {str(index): init_perceptron(sizes, rng) for index in range(len(readers))},
        }

    def encode(
        self,
        frozen: Params,
        params: Params,
        batch: Packed[Array],
        key: PRNGKeyArray | None = None,
        encoder: int = 0,
    ) -> tuple[Array, Float[Array, "examples width"]]:
        """The token states, and the pooler's vectors. Dropout is on if there is a `key`."""
        own = params[ENCODERS][str(encoder)]
        states, vectors = bert.Bert(self.config, self.dtype).apply(
            {"params": own} if self.peft == "none" else {"params": frozen, peft.COLLECTION: own},
            batch.inputs,
            batch.input_segments,
            len(batch.answer_lengths),
            rngs=dropout_rngs(key),
        )
        return states, vectors  # type: ignore[return-value]

    def logits(
        self, params: Params, vectors: Array, key: PRNGKeyArray | None = None, head: int = 0
    ) -> Float[Array, "examples classes"]:
        if key is not None and self.head == "linear":  # As in transformers.
            dropped = Dropout(self.config.dropout).apply({}, vectors, rngs=dropout_rngs(key))
            vectors = jnp.asarray(dropped)
        return perceptron(params[HEADS][str(head)], vectors, jnp.tanh)

    def __call__(
        self,
        frozen: Params,
        params: Params,
        batch: Packed[Array],
        key: PRNGKeyArray | None = None,
        head: int = 0,
    ) -> Outputs:
        """One head, on its encoder."""
        keys = (None, None) if key is None else jax.random.split(key)
        _, vectors = self.encode(frozen, params, batch, keys[0], self.ensemble.encoders[head])
        logits = self.logits(params, vectors, keys[1], head)
        labels = batch.values.get(LABEL, jnp.zeros(len(logits), jnp.int32))
        return Outputs(
            vectors, logits, optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        )

    def predict(self, frozen: Params, params: Params, batch: Packed[Array]) -> tuple[Array, Array]:
        """The first head's vectors, and the ensemble's log-probabilities."""
        readers, weights = self.ensemble.encoders, self.ensemble.weights
        vectors = {e: self.encode(frozen, params, batch, encoder=e)[1] for e in set(readers)}
        logits = jnp.stack([self.logits(params, vectors[e], head=h) for h, e in enumerate(readers)])
        shares = jnp.array(weights) if weights else None
        probabilities = jnp.average(jax.nn.softmax(logits), axis=0, weights=shares)
        if self.ensemble.majority:
            # The mean probability counts as one more voter, who can only break a tie.
            votes = jax.nn.one_hot(logits.argmax(axis=-1), self.classes).sum(axis=0)
            probabilities = (votes + probabilities) / (len(readers) + 1)
        return vectors[readers[0]], jnp.log(probabilities)
