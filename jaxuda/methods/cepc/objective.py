"""Section 3.5: the loss of the final stage, as in the paper or in its released code."""

import math
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from jaxuda import losses
from jaxuda.methods.alignment import Alignment
from jaxuda.system.fingerprint import identity
from jaxuda.training.stage import Batches, Forward, Scalar, reads_texts_as_given


@identity("Recipe")
@dataclass(frozen=True)
class Recipe:
    quartic: bool  # CORAL and the transformation cost take √ΣD⁴, not ΣD².
    relative_cost: bool  # A score has the largest cost over this one, not 1 over it.
    hard_labels: bool  # Students learn a teacher's stored label, not its live output.
    bits: bool  # The divergence and medium losses are in bits, not nats.
    majority: bool  # Source heads vote. Otherwise all heads' probabilities are averaged.

    @property
    def divergence(self) -> str:
        return "quartic_coral" if self.quartic else "coral"


RECIPES = {
    "paper": Recipe(
        quartic=False, relative_cost=False, hard_labels=False, bits=False, majority=True
    ),
    "released": Recipe(
        quartic=True, relative_cost=True, hard_labels=True, bits=True, majority=False
    ),
}


@identity("Pairing")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pairing:
    alignments: tuple[Alignment, ...]  # One for each source, with its λ.
    alpha: float
    recipe: Recipe = field(metadata={"static": True})


@reads_texts_as_given
@identity("jaxuda.methods.cepc.objective.cepc_loss")
def cepc_loss(
    model: Forward, batches: Batches, options: Pairing, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """Eq. 15. The model's heads are one for each source, then any medium ones."""
    count, routed = len(options.alignments), batches["target"].values
    vectors, logits = model.every_head(batches["target"])
    classification = alignment = jnp.float32(0)
    for i, own in enumerate(options.alignments):
        source = model(batches[f"source_{i}"], head=i)
        target = source._replace(features=vectors[i], scores=logits[i])
        classification += source.nll.mean()
        alignment += own.penalty(source, target, progress)[0]

    heads, mediums = jnp.stack(logits[:count]), logits[count:]
    if options.recipe.hard_labels:
        divergence = losses.teacher_cross_entropy(heads, routed["teacher"], routed["teacher_label"])
    else:
        divergence = losses.pairwise_kl(heads, routed["teacher"])
    medium = losses.medium_loss(heads, jnp.stack(mediums)) if mediums else jnp.float32(0)

    alpha = options.alpha * 2 / (1 + jnp.exp(10 * progress))
    unit = math.log(2) if options.recipe.bits else 1
    terms = {
        "classification": classification,
        "alignment": alignment,
        "divergence": divergence,
        "medium": medium,
    }
    return classification + alignment + (alpha * divergence + medium) / unit, terms
