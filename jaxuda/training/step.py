"""The one train step, written for one run."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxuda.models.backbone import Model
from jaxuda.models.peft import Params
from jaxuda.training.forward import Forward
from jaxuda.training.mesh import RUN, by_run_and_weight
from jaxuda.training.stage import Batches, Loss, Scalar, Schedule


class State(NamedTuple):
    step: Int[Array, ""]  # The updates made so far.
    diverged: Bool[Array, ""]  # Once true, the state no longer changes.
    params: Params
    opt_state: optax.OptState
    schedule: Schedule
    options: Any


Metrics = dict[str, Scalar]
_Gradient = tuple[tuple[Scalar, Metrics], Params]

_SHARED = "shared"


def decay(schedule: Schedule, step: Int[Array, ""]) -> Scalar:
    """Linear up to 1, then linear down to 0. optax's own schedules cannot take traced lengths."""
    rising = step / jnp.maximum(schedule.warmup_steps, 1)
    falling = (schedule.steps - step) / (schedule.steps - schedule.warmup_steps)
    return jnp.where(step < schedule.warmup_steps, rising, falling)


def _optimizer(schedule: Schedule) -> optax.GradientTransformation:
    def adam(peak: float) -> optax.GradientTransformation:
        return optax.adam(lambda step: peak * decay(schedule, step))

    rates = {_SHARED: schedule.learning_rate} | schedule.own_rates
    by_subtree = optax.multi_transform(
        {name: adam(rate) for name, rate in rates.items()},
        lambda params: {name: name if name in rates else _SHARED for name in params},
    )
    return optax.chain(optax.clip_by_global_norm(schedule.clip_norm), by_subtree)


def init_state(params: Params, schedule: Schedule, options: Any = None) -> State:
    opt_state = _optimizer(schedule).init(params)
    return State(jnp.int32(0), jnp.bool_(False), params, opt_state, schedule, options)


def _accumulate(
    gradient: Callable[[Batches, PRNGKeyArray], _Gradient],
    state: State,
    batches: Batches,
    key: PRNGKeyArray,
) -> _Gradient:
    """The mean over microbatches, which lead the batches' axes if there are several."""
    if (count := state.schedule.microbatches) == 1:
        return gradient(batches, key)

    def add(total: Params, part: tuple[Batches, PRNGKeyArray]) -> tuple[Params, Any]:
        values, grads = gradient(*part)
        return optax.tree.add_scale(total, 1 / count, grads), values

    parts = batches, jax.random.split(key, count)
    grads, values = jax.lax.scan(add, optax.tree.zeros_like(state.params), parts)
    return jax.tree.map(jnp.mean, values), grads


def train_step(
    model: Model,
    loss: Loss,
    state: State,
    frozen: Params,
    batches: Batches,
    key: PRNGKeyArray,
) -> tuple[State, Metrics]:
    """One update of `state.params`. `key` is the run's, and the same at every step."""
    key = jax.random.fold_in(key, state.step)

    def objective(params: Params, batches: Batches, key: PRNGKeyArray) -> tuple[Scalar, Metrics]:
        progress = state.step / state.schedule.steps
        return loss(Forward(model, frozen, params, key), batches, state.options, progress)

    gradient = functools.partial(jax.value_and_grad(objective, has_aux=True), state.params)
    (value, terms), grads = _accumulate(gradient, state, batches, key)
    updates, opt_state = _optimizer(state.schedule).update(grads, state.opt_state, state.params)
    params = optax.apply_updates(state.params, updates)

    # Checked here, so that the host need not wait for each loss, and no other run is held up.
    sound = ~state.diverged & jnp.isfinite(value) & jnp.isfinite(optax.tree.norm(params))
    updated = state._replace(step=state.step + 1, params=params, opt_state=opt_state)
    metrics = {
        "loss": value,
        "gradient_norm": optax.tree.norm(grads),
        "learning_rate": state.schedule.learning_rate * decay(state.schedule, state.step),
    }
    return optax.tree.where(sound, updated, state)._replace(diverged=~sound), metrics | terms


@functools.cache
def stacked_step(model: Model, loss: Loss, mesh: Mesh) -> jax.stages.Wrapped:
    """`train_step` for a stack: all but the frozen weights have a leading axis of runs."""
    mapped = jax.vmap(functools.partial(train_step, model, loss), in_axes=(0, None, 0, 0))
    if mesh.shape[RUN] > 1:
        # Left to itself, the compiler may share work between runs, and pay for it in traffic.
        own, shared = PartitionSpec(RUN), PartitionSpec()
        specs: dict[str, Any] = {"in_specs": (own, shared, own, own), "out_specs": own}
        mapped = jax.shard_map(mapped, mesh=mesh, axis_names={RUN}, check_vma=False, **specs)

    def stacked_train_step(*arguments: Any) -> tuple[State, Metrics]:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return _laid_out(mapped(*arguments), mesh)

    return jax.jit(stacked_train_step, donate_argnums=0)


@functools.cache
def stacked_init(mesh: Mesh) -> jax.stages.Wrapped:
    return jax.jit(lambda *parts: _laid_out(jax.vmap(init_state)(*parts), mesh), donate_argnums=0)


def _laid_out(stacked: Any, mesh: Mesh) -> Any:
    shardings = jax.tree.map(lambda x: by_run_and_weight(mesh, x.shape), stacked)
    return jax.lax.with_sharding_constraint(stacked, shardings)
