"""Compiles a stack's step from shapes alone, and cuts the stack until it fits a device."""

import functools
import logging
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding

from jaxuda.data.batches.layout import blank_batch, round_up
from jaxuda.data.batches.packing import Packed
from jaxuda.errors import UsageError
from jaxuda.models.peft import Params
from jaxuda.system import hosts
from jaxuda.training import sharding
from jaxuda.training.feed import leading_axes
from jaxuda.training.stacking import KEY_KIND, Stack, cut
from jaxuda.training.step import init_state
from jaxuda.training.used_tokens import with_table_size

logger = logging.getLogger(__name__)

_USABLE_MEMORY = 0.9  # The rest is for prefetched batches, the next compilation and fragmentation.
_PROGRAMS_KEPT = 32
# Fewer runs would not help where the memory that ran out is not JAX's pool on the device.
_OTHER_MEMORY = {
    r"command buffer|cuda graph|instantiate": "a lower XLA_CLIENT_MEM_FRACTION, such as 0.8",
    r"pinned|host memory|_host_bfc": "a host with more free memory",
}


class Memory(NamedTuple):
    """Bytes on each device."""

    weights: int  # The pretrained ones, which all runs share.
    state: int  # Trained parameters, and the optimiser's.
    working: int


class TooLargeError(Exception):
    """The compiler refuses a step that cannot fit. The message is its first line."""


def is_out_of_memory(error: BaseException) -> bool:
    """A failed transfer raises a ValueError, as TensorStore does for a full disk."""
    is_of_device = isinstance(error, jax.errors.JaxRuntimeError) or "allocat" in str(error).lower()
    return is_of_device and "RESOURCE_EXHAUSTED" in str(error)


def raise_unless_halves_may_fit(error: Exception, stack: Stack) -> None:
    """For an error in training. Halves may fit if several runs filled JAX's pool on one host."""
    if not is_out_of_memory(error):
        raise error
    name, runs, cause = stack.stages[0].name, len(stack.stages), str(error).splitlines()[0]
    fixes = [fix for words, fix in _OTHER_MEMORY.items() if re.search(words, str(error).lower())]
    if runs > 1 and not fixes and not hosts.several():
        logger.warning(
            "%d runs of %s ran out of memory, and go on in halves. (%s)", runs, name, cause
        )
        return
    if runs > 1:
        fixes.append(f"the same command with a mesh.max_stack below {runs}")
    fixes.append("model.remat=true or, in a new run folder, more train.microbatches")
    message = f"The device ran out of memory in {name}. Try {fixes[0]}."
    if hosts.several():  # The others may not have, so this host must exit as a failed one.
        error.add_note(message)
        raise error
    raise UsageError(f"{message} ({cause})") from error


def compile_ahead(stack: Stack, frozen: Params, limit: int | None) -> None:
    """The stack's program, or its first part's, while another stack trains."""
    if stack.devices[0].platform == "gpu":
        # XLA times kernels on the card as it compiles, and caches the winners. Beside a stack that
        # trains it would measure noise, so only the host's part is done, which JAX remembers.
        stack.step_function().lower(*step_shapes(stack, frozen))
        return
    while (most := runs_that_fit(stack, frozen, limit)) < len(stack.stages):
        stack = cut(stack, most)[0]
    compile_step(stack, frozen)


def compile_step(
    stack: Stack, frozen: Params, rows: Mapping[str, int] | None = None
) -> jax.stages.Compiled:
    """With the usual rows by default. `frozen` may be shapes, and the devices need not exist."""
    leaves, tree = jax.tree.flatten(step_shapes(stack, frozen, rows))
    step: Any = stack.step_function()
    return _compiled(step, tree, tuple(leaves))


@functools.lru_cache(_PROGRAMS_KEPT)
def _compiled(step: Any, tree: Any, leaves: tuple[Any, ...]) -> jax.stages.Compiled:
    return step.lower(*jax.tree.unflatten(tree, leaves)).compile()


def size_step(stack: Stack, frozen: Params) -> tuple[Memory, jax.stages.Compiled]:
    state, weights, *_ = step_shapes(stack, frozen)
    try:
        program = compile_step(stack, frozen)
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise TooLargeError(str(error).splitlines()[0]) from error
    found = program.memory_analysis()
    assert found is not None
    working = found.temp_size_in_bytes + found.generated_code_size_in_bytes
    return Memory(_bytes(weights), max(_bytes(state), found.output_size_in_bytes), working), program


def device_memory() -> int | None:
    """The bytes that JAX may use on each of the job's devices. Every host must call it."""
    device = jax.local_devices()[0]
    stats = None if device.platform == "cpu" else device.memory_stats()
    return min(hosts.from_each((stats or {}).get("bytes_limit", 0) >> 20)) << 20 or None


def runs_that_fit(stack: Stack, frozen: Params, limit: int | None) -> int:
    """All of the stack's if its own program fits in `limit` bytes, and else a guess to try next."""
    count, half = len(stack.stages), math.ceil(len(stack.stages) / 2)
    if not limit or count == 1:
        return count
    state, weights = map(_bytes, step_shapes(stack, frozen)[:2])
    needs, room = Memory(weights, state, state // 3), _USABLE_MEMORY * limit  # With its gradient.
    if sum(needs) <= room:  # Or it is not worth compiling.
        try:
            needs = size_step(stack, frozen)[0]
        except TooLargeError:
            return half
    if hosts.several():  # They cannot go on in halves, so they keep room for a fuller step.
        growth = max(one.rows_for(one.rows + 1) / one.rows for one in stack.layouts.values())
        needs = needs._replace(working=int(growth * needs.working))
    if sum(needs) <= room:
        return count
    across = stack.mesh.shape[sharding.RUN]
    each = int((room - weights) / (needs.state + needs.working) * len(stack.slots) / across)
    # With fewer runs than devices, each run's rows are split, and so is its working memory.
    return min(each * across, count - 1) if each > 0 else min(half, max(across // 2, 1))


def step_shapes(
    stack: Stack, frozen: Params, rows: Mapping[str, int] | None = None
) -> tuple[Any, ...]:
    """The arguments of the stack's step."""
    mesh, stage, slots = stack.mesh, stack.stages[0], len(stack.slots)

    def shaped(tree: Any, leading: tuple[int, ...], layout: NamedSharding | None = None) -> Any:
        def leaf(x: Any) -> jax.ShapeDtypeStruct:
            shape, dtype = (*leading, *x.shape), jax.dtypes.canonicalize_dtype(x.dtype)
            usual = sharding.by_run_and_weight if leading else sharding.by_weight
            return jax.ShapeDtypeStruct(shape, dtype, sharding=layout or usual(mesh, shape))

        return jax.tree.map(leaf, tree)

    params = jax.eval_shape(stage.first_params, frozen)
    params = with_table_size(stack.model, stack.model.config.vocabulary, params)
    settings = jax.tree.map(np.asarray, (stage.schedule, stage.options))
    state = jax.eval_shape(init_state, params, *settings, jax.eval_shape(stage.first_state, params))
    parts = stage.schedule.microbatches
    leading, batches = leading_axes(slots, stack.steps_per_call, parts), {}
    for name, (widths, usual) in stack.layouts.items():
        height = round_up(rows[name] if rows else usual, sharding.row_shards(mesh))
        blank = blank_batch(stage.streams[name], widths, height, parts)
        fields = zip(blank, sharding.by_row(mesh, len(leading)), strict=True)
        batches[name] = Packed(*(shaped(field, leading, layout) for field, layout in fields))
    kind = jax.eval_shape(lambda: jax.random.key(0, impl=KEY_KIND)).dtype
    keys = jax.ShapeDtypeStruct((slots,), kind, sharding=sharding.by_run(mesh))
    arguments = shaped(state, (slots,)), shaped(frozen, ()), batches, keys
    if stack.steps_per_call == 1:
        return arguments
    return *arguments, shaped(np.int32(0), (), sharding.replicated(mesh))


def _bytes(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
