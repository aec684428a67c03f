"""What every classifier gives, whatever its backbone."""

from typing import NamedTuple

from jaxtyping import Array, Float


class Outputs(NamedTuple):
    """For each example, in float32. Under jit, an output that is not used costs nothing."""

    features: Float[Array, "examples width"]
    scores: Float[Array, "examples choices"]  # Their softmax is the predicted distribution.
    nll: Float[Array, "examples"]  # The supervised loss. Meaningless for an unlabelled batch.
