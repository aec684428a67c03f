"""Whether a T5 can still emit its sentinels, which instruction tuning makes it forget."""

import dataclasses
import logging
import math

from jax.sharding import Mesh

from jaxuda.data.batches.examples import Examples, Ragged
from jaxuda.models.backbone import Backbone
from jaxuda.training.inference import infer

logger = logging.getLogger(__name__)

# The words before and after a blank.
_TEXTS = (
    ("The shop opens at nine in the", "and closes at six."),
    ("I would", "this book to anyone."),
    ("Heavy rain has closed the", "to the north."),
    ("She said that the", "was too small."),
)
# Times the loss of a uniform guess. A model that has forgotten them is at about four times.
_OUT_OF_REACH = 2


def sentinel_loss(backbone: Backbone, mesh: Mesh) -> float:
    """Of the sentinel that opens the answer to a text with one blank, in nats."""
    tokenizer = backbone.tokenizer
    first = tokenizer.sentinels[0]
    inputs = [[*tokenizer.ids(a), first, *tokenizer.ids(b), tokenizer.end] for a, b in _TEXTS]
    examples = Examples(Ragged.of(inputs), Ragged.of([[first]] * len(inputs)))
    model = dataclasses.replace(backbone.model, peft="ia3")  # It starts as the identity.
    found = infer(model, backbone.frozen, model.init(backbone.frozen, 0), examples, mesh)
    return -float(found.scores.mean())


def emits_sentinels(backbone: Backbone, mesh: Mesh) -> bool:
    loss = sentinel_loss(backbone, mesh)
    if not (emits := loss < _OUT_OF_REACH * math.log(backbone.model.config.vocabulary)):
        logger.info(
            "%s cannot emit T5's sentinels (their loss is %.0f), so masking uses literal blanks.",
            backbone.name,
            loss,
        )
    return emits
