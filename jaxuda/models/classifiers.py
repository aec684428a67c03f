"""The two kinds of classifier: a language model that answers a prompt, and encoders with heads."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxuda.data.batches.examples import LABEL
from jaxuda.data.batches.packing import Packed
from jaxuda.models import peft
from jaxuda.models.attention import Kernel
from jaxuda.models.dropout import Dropout, dropout_rngs
from jaxuda.models.families import family_of
from jaxuda.models.families.family import Activations, NetworkConfig
from jaxuda.models.layer_stack import Execution, LayerLoop, unstack_layers
from jaxuda.models.peft import Params, init_params
from jaxuda.models.pooling import POOLER, Pooling, Vectors
from jaxuda.system.fingerprint import NO_EFFECT, fingerprint, identity

ENCODERS, HEADS = "encoders", "heads"  # The parts of a head classifier's parameters.

Batch = Packed[Array]
Key = PRNGKeyArray | None  # For dropout, which is off without one.


class Outputs(NamedTuple):
    """A classifier's, for each example, in float32. Under jit, one that is not used is free."""

    features: Vectors
    scores: Float[Array, "examples choices"]  # Their softmax is the predicted distribution.
    nll: Float[Array, "examples"]  # The supervised loss. Meaningless for an unlabelled batch.
    layers: tuple[Vectors, ...] = ()


@dataclass(frozen=True)
class TrainableModel:
    """Holds no arrays, so it can be a static argument and part of a fingerprint."""

    config: NetworkConfig
    dtype: str = "float32"
    peft: str = "ia3"
    lora_rank: int = 8
    lora_alpha: float = 8.0
    remat: bool = field(default=False, metadata=NO_EFFECT)
    scan: bool = field(default=False, metadata=NO_EFFECT)
    attention: Kernel = field(default="plain", metadata=NO_EFFECT)
    # Whether only products take `dtype`. A CPU would convert to float32 and back at each other op.
    float32_states: bool = field(default=False, metadata=NO_EFFECT)
    shared_dropout: bool = True

    @property
    def training_attention(self) -> Kernel:
        """No fused call can give each query a dropout mask of its own."""
        fusable = self.shared_dropout or self.config == self.config.with_dropout(0)
        return self.attention if fusable else "plain"

    def activations(
        self, frozen: Params, params: Params, batch: Batch, key: Key = None
    ) -> Activations:
        repeat = LayerLoop(self.remat, self.scan)
        kernel = self.attention if key is None else self.training_attention
        states = "float32" if self.float32_states else self.dtype
        execution = Execution(self.dtype, states, repeat, kernel, self.shared_dropout)
        network = family_of(self.config).network(self.config, execution)
        variables = peft.variables(frozen, params, self.lora_alpha / self.lora_rank)
        return network.apply(variables, batch, rngs=dropout_rngs(key))


@functools.cache
def weight_shapes(config: NetworkConfig, answers: bool = True) -> Params:
    """Without `answers`, only the weights that read the input: a T5's encoder."""
    widths = 1, int(answers and config.language_head)
    one, other = (jax.ShapeDtypeStruct((1, width), jnp.int32) for width in widths)
    batch = Packed(one, one, other, other, one, {})
    network = family_of(config).network(config)
    return jax.eval_shape(network.init, jax.random.key(0), batch)["params"]


@identity("PromptModel")
@dataclass(frozen=True)
class PromptModel(TrainableModel):
    def init(self, frozen: Params, seed: int) -> Params:
        return init_params(self.peft, unstack_layers(frozen), seed, self.lora_rank)

    def __call__(self, frozen: Params, params: Params, batch: Batch, key: Key = None) -> Outputs:
        """An answer's score is the mean log-probability of its tokens."""
        examples, choices = batch.answer_lengths.shape
        found = self.activations(frozen, params, batch, key)
        nll = jnp.zeros((examples, choices))
        if found.readout:
            nll = found.readout.nll(batch.answers, batch.answer_segments, nll.size)
            nll = nll.reshape(examples, choices)
        right = batch.values.get(LABEL, jnp.zeros(examples, jnp.int32))
        return Outputs(found.vectors, -nll, nll[jnp.arange(examples), right], found.layers)

    def predict(self, frozen: Params, params: Params, batch: Batch) -> tuple[Array, Array]:
        outputs = self(frozen, params, batch)
        return outputs.features, outputs.scores


@identity("Ensemble")
@dataclass(frozen=True)
class Ensemble:
    """Head h reads encoder `encoders[h]`, so heads that name one encoder share its parameters."""

    encoders: tuple[int, ...] = (0,)
    weights: tuple[float, ...] = ()  # Of each head's probabilities. Equal by default.
    majority: bool = False  # Whether the heads vote, with probabilities only to break ties.


@identity("TrainedHead")
@dataclass(frozen=True)
class TrainedHead:
    """A head that came with a checkpoint. Its checksum stands for its arrays."""

    checksum: str
    layers: Params = field(compare=False, repr=False)

    @classmethod
    def of(cls, layers: Params) -> "TrainedHead":
        return cls(fingerprint(layers), layers)


@identity("HeadModel")
@dataclass(frozen=True)
class HeadModel(TrainableModel):
    classes: int = 2
    head: Literal["linear", "tanh"] = "linear"
    ensemble: Ensemble = Ensemble()
    pooling: Pooling = Pooling()
    first_head: TrainedHead | None = None

    @property
    def feature_scale(self) -> float:
        """What a head multiplies the features by: the root of their width, if normalised."""
        return self.pooling.scale(self.config.width)

    @property
    def head_sizes(self) -> tuple[int, ...]:
        width = self.config.width
        return (width, width, self.classes) if self.head == "tanh" else (width, self.classes)

    def init(self, frozen: Params, seed: int) -> Params:
        """Encoders that start alike, and heads that are random unless there is a `first_head`."""
        frozen = unstack_layers(frozen)
        reading = {name: frozen[name] for name in weight_shapes(self.config, answers=False)}
        encoder = init_params(self.peft, reading, seed, self.lora_rank)
        readers, sizes = self.ensemble.encoders, self.head_sizes
        rng = np.random.default_rng(seed)
        kept = self.first_head and self.first_head.layers
        return {
            ENCODERS: {str(index): encoder for index in sorted(set(readers))},
            HEADS: {str(i): kept or init_perceptron(sizes, rng) for i in range(len(readers))},
        }

    def encode(
        self, frozen: Params, params: Params, batch: Batch, key: Key = None, encoder: int = 0
    ) -> Activations:
        found = self.activations(frozen, params[ENCODERS][str(encoder)], batch, key)
        if self.pooling.mode == POOLER:
            return found
        vectors = self.pooling(found.states, batch.input_segments, batch.examples)
        return found._replace(vectors=vectors)

    def logits(
        self, params: Params, vectors: Array, key: Key = None, head: int = 0
    ) -> Float[Array, "examples classes"]:
        if key is not None and self.head == "linear":  # As in transformers.
            dropped = Dropout(self.config.dropout).apply({}, vectors, rngs=dropout_rngs(key))
            vectors = jnp.asarray(dropped)
        scaled = vectors * self.feature_scale
        return perceptron(params[HEADS][str(head)], scaled, jnp.tanh)

    def __call__(
        self, frozen: Params, params: Params, batch: Batch, key: Key = None, head: int = 0
    ) -> Outputs:
        """One head, on its encoder. The loss of a batch of masked texts is that of their tokens."""
        keys = (None, None) if key is None else jax.random.split(key)
        found = self.encode(frozen, params, batch, keys[0], self.ensemble.encoders[head])
        logits = self.logits(params, found.vectors, keys[1], head)
        labels = batch.values.get(LABEL, jnp.zeros(len(logits), jnp.int32))
        nll = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        if found.readout:
            nll = found.readout.nll(batch.answers, batch.answer_segments, batch.examples)
        return Outputs(found.vectors, logits, nll, found.layers)

    def predict(self, frozen: Params, params: Params, batch: Batch) -> tuple[Array, Array]:
        """The first head's vectors, and the ensemble's log-probabilities."""
        readers, weights = self.ensemble.encoders, self.ensemble.weights
        vectors = {e: self.encode(frozen, params, batch, encoder=e).vectors for e in set(readers)}
        logits = jnp.stack([self.logits(params, vectors[e], head=h) for h, e in enumerate(readers)])
        shares = jnp.array(weights) if weights else None
        probabilities = jnp.average(jax.nn.softmax(logits), axis=0, weights=shares)
        if self.ensemble.majority:
            # The mean probability counts as one more voter, who can only break a tie.
            votes = jax.nn.one_hot(logits.argmax(axis=-1), self.classes).sum(axis=0)
            probabilities = (votes + probabilities) / (len(readers) + 1)
        return vectors[readers[0]], jnp.log(probabilities)


Model = PromptModel | HeadModel


def with_offsets(params: Params, offsets: Float[np.ndarray, "classes"]) -> Params:
    """A model of one head, with `offsets` added to its logits."""
    head = params[HEADS]["0"]
    last = head[max(head)]
    return params | {HEADS: {"0": head | {max(head): last | {"bias": last["bias"] + offsets}}}}


def init_perceptron(sizes: Sequence[int], rng: np.random.Generator) -> Params:
    """PyTorch's default, which the papers' code uses: uniform within 1/√inputs."""
    return {
        f"layer_{index}": {
            name: rng.uniform(-(inputs**-0.5), inputs**-0.5, shape).astype(np.float32)
            for name, shape in (("kernel", (inputs, outputs)), ("bias", (outputs,)))
        }
        for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes))
    }


def perceptron(
    params: Params, x: Float[Array, "... inputs"], activation: Callable[[Array], Array]
) -> Float[Array, "... outputs"]:
    for index in range(len(params)):
        layer = params[f"layer_{index}"]
        x = (activation(x) if index else x) @ layer["kernel"] + layer["bias"]
    return x
