"""DANN (Ganin et al. 2016): the encoder learns to fool a discriminator of domains."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from jaxuda.methods.ramps import tanh_ramp
from jaxuda.methods.task import Task
from jaxuda.models.classifiers import init_perceptron, perceptron
from jaxuda.system.fingerprint import identity
from jaxuda.training.stage import Batches, Forward, Plan, Scalar, reads_texts_as_given

_HIDDEN_WIDTH = 100


def reverse_gradient(x: Array, scale: Scalar) -> Array:
    """`x`, whose gradient is multiplied by -`scale` on its way back."""
    fixed = jax.lax.stop_gradient(x)
    return fixed - scale * (x - fixed)


@reads_texts_as_given
@identity("jaxuda.methods.dann.dann_loss")
def dann_loss(
    model: Forward, batches: Batches, weight: Scalar, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    source, target = model(batches["source"]), model(batches["target"])

    def confusion(vectors: Array, domain: int) -> Scalar:
        reversed_vectors = reverse_gradient(vectors, weight * tanh_ramp(progress))
        logits = perceptron(model.extra, reversed_vectors, jax.nn.relu)
        domains = jnp.full(len(logits), domain)
        return optax.softmax_cross_entropy_with_integer_labels(logits, domains).mean()

    nll = source.nll.mean()
    discrimination = (confusion(source.features, 0) + confusion(target.features, 1)) / 2
    return nll + discrimination, {"classification": nll, "discrimination": discrimination}


def dann(task: Task) -> Plan:
    sizes = task.width, _HIDDEN_WIDTH, 2
    discriminator = init_perceptron(sizes, np.random.default_rng([task.config.seed, 2]))
    streams = {"source": task.labelled(), "target": task.unlabelled(scores=False)}
    weight = task.weight()
    [result] = yield [task.stage("dann", dann_loss, streams, options=weight, extra=discriminator)]
    return task.trained(result)
