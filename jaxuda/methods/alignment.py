"""DAN, CORAL and JAN: the source's loss plus a divergence between the two domains' vectors."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from jaxuda import losses
from jaxuda.data.domains import pool
from jaxuda.methods.task import Task
from jaxuda.models.outputs import Outputs
from jaxuda.training.stage import Batches, Forward, Plan, Scalar, Trained


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Alignment:
    divergence: str = field(metadata={"static": True})
    weight: float = 1.0
    scales: tuple[float, ...] = ()
    ramp: bool = field(default=False, metadata={"static": True})

    def penalty(self, source: Outputs, target: Outputs, progress: Scalar) -> tuple[Scalar, Scalar]:
        """The divergence with its weight, and without."""
        value = _DIVERGENCES[self.divergence](source, target, self.scales)
        return self.weight * (jnp.tanh(5 * progress) if self.ramp else 1) * value, value


def _joint_mmd(source: Outputs, target: Outputs, scales: tuple[float, ...]) -> Scalar:
    probabilities = (jax.nn.softmax(side.scores) for side in (source, target))
    return losses.joint_mmd(source.features, target.features, *probabilities, scales=scales)


_DIVERGENCES: dict[str, Callable[[Outputs, Outputs, tuple[float, ...]], Scalar]] = {
    "mmd": lambda s, t, scales: losses.mmd(s.features, t.features, scales=scales),
    "joint_mmd": _joint_mmd,
    "coral": lambda s, t, _: losses.coral(s.features, t.features),
    "quartic_coral": lambda s, t, _: losses.coral(s.features, t.features, quartic=True),
}


def aligned_loss(
    model: Forward, batches: Batches, options: Alignment, progress: Scalar
) -> tuple[Scalar, dict[str, Scalar]]:
    """CEPC's Eq. 1."""
    source, target = model(batches["source"]), model(batches["target"])
    penalty, divergence = options.penalty(source, target, progress)
    nll = source.nll.mean()
    return nll + penalty, {"classification": nll, "divergence": divergence}


def _align(task: Task, divergence: str) -> Plan:
    config = task.config.alignment
    streams = {"source": task.labelled(pool(task.sources)), "target": task.unlabelled()}
    options = Alignment(divergence, config.weight, config.kernel_scales)
    [result] = yield [task.stage(task.config.method, aligned_loss, streams, options=options)]
    return Trained(task.model, result.params)


def mmd(task: Task) -> Plan:
    """DAN (Long et al. 2015)."""
    return _align(task, "mmd")


def coral(task: Task) -> Plan:
    """Deep CORAL (Sun and Saenko 2016)."""
    return _align(task, "quartic_coral" if task.config.alignment.quartic_coral else "coral")


def jan(task: Task) -> Plan:
    """JAN (Long et al. 2017)."""
    return _align(task, "joint_mmd")
