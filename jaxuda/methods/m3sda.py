"""M3SDA (Peng et al. 2019): one encoder, a head for each source, and matched moments."""

import dataclasses
import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxuda.losses import moment_distance
from jaxuda.methods.task import Task
from jaxuda.models.classifiers import Ensemble
from jaxuda.system.fingerprint import identity
from jaxuda.training.stage import Batches, Forward, Plan, Scalar, Trained, reads_texts_as_given

# The distance also counts a batch's own noise. At a weight of 1, the encoder does best by giving
# every text the same vector, and learns nothing.
_WEIGHT = 0.01


@identity("Moments")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    weight: float


@reads_texts_as_given
@identity("jaxuda.methods.m3sda.m3sda_loss")
def m3sda_loss(
    model: Forward, batches: Batches, options: Moments, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    sources = [model(batches[f"source_{i}"], head=i) for i in range(len(batches) - 1)]
    vectors, target = [source.features for source in sources], model(batches["target"]).features
    to_target = [moment_distance(own, target) for own in vectors]
    between = [moment_distance(*pair) for pair in itertools.combinations(vectors, 2)]
    distance = jnp.mean(jnp.stack(to_target)) + jnp.mean(jnp.stack(between))
    nll = jnp.stack([source.nll.mean() for source in sources]).sum()
    return nll + options.weight * distance, {"classification": nll, "divergence": distance}


def m3sda(task: Task) -> Plan:
    model = dataclasses.replace(task.head_model, ensemble=Ensemble((0,) * len(task.sources)))
    streams = {f"source_{i}": task.labelled(source) for i, source in enumerate(task.sources)}
    streams["target"] = task.unlabelled()
    options = Moments(task.weight(_WEIGHT))
    [result] = yield [task.stage("m3sda", m3sda_loss, streams, model=model, options=options)]
    return Trained(model, result.params)
