"""What every network gives, and every classifier, whatever its backbone.

Under jit, an output that is not used costs nothing.
"""

from typing import NamedTuple

from jaxtyping import Array, Float

Vectors = Float[Array, "examples width"]


class Activations(NamedTuple):
    """A network's. All but `states` are in float32."""

    states: Float[Array, "rows inputs width"]  # The last layer's, at the input's tokens.
    layers: tuple[Vectors, ...]  # Each layer's mean state over an example's input.
    vectors: Vectors  # What stands for an example: the pooler's output, or the last of `layers`.
    # They predict each answer token. None if the batch has no answers.
    logits: Float[Array, "rows answers vocabulary"] | None = None


class Outputs(NamedTuple):
    """A classifier's, for each example, in float32."""

    features: Vectors
    scores: Float[Array, "examples choices"]  # Their softmax is the predicted distribution.
    nll: Float[Array, "examples"]  # The supervised loss. Meaningless for an unlabelled batch.
    layers: tuple[Vectors, ...] = ()
