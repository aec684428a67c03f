"""The model as a loss sees it."""

import itertools

import jax
from jaxtyping import Array, PRNGKeyArray

from jaxuda.data.packing import Packed
from jaxuda.models.backbone import Model
from jaxuda.models.head_model import HeadModel
from jaxuda.models.outputs import Outputs
from jaxuda.models.peft import Params

EXTRA = "extra"  # The key of parameters that a stage trains beside the model's, such as a critic.


class Forward:
    """A model with its parameters as they are at this step. Each call has fresh dropout."""

    def __init__(self, model: Model, frozen: Params, params: Params, key: PRNGKeyArray) -> None:
        self.params = params
        self.extra = params.get(EXTRA, {})
        self.model = model
        self._frozen = frozen
        self._key = key
        self._calls = itertools.count()

    def key(self) -> PRNGKeyArray:
        return jax.random.fold_in(self._key, next(self._calls))

    def __call__(self, batch: Packed[Array], **which: int) -> Outputs:
        """A head classifier takes `head=`, and runs that head on its own encoder."""
        return self.model(self._frozen, self.params, batch, self.key(), **which)

    def every_head(self, batch: Packed[Array]) -> tuple[list[Array], list[Array]]:
        """Each head's vectors and logits. An encoder that heads share runs once."""
        assert isinstance(self.model, HeadModel)
        readers = self.model.ensemble.encoders
        encoded = {
            encoder: self.model.encode(self._frozen, self.params, batch, self.key(), encoder)
            for encoder in sorted(set(readers))
        }
        vectors = [encoded[encoder].vectors for encoder in readers]
        return vectors, [self.logits(own, head) for head, own in enumerate(vectors)]

    def logits(self, vectors: Array, head: int = 0) -> Array:
        assert isinstance(self.model, HeadModel)
        return self.model.logits(self.params, vectors, self.key(), head)
