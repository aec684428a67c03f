"""The device mesh, how each kind of array lies on it, and moving arrays to and from it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxuda.config.schema import MeshConfig
from jaxuda.data.batches.packing import Packed
from jaxuda.errors import UsageError
from jaxuda.models.backbone import Backbone, with_weights
from jaxuda.models.layers import ROW_AXES
from jaxuda.models.pretrained.hub import Pretrained
from jaxuda.system import hosts
from jaxuda.system.compile_cache import enable_compile_cache

RUN = "run"
DATA, FSDP = ROW_AXES

_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # To merge the products of q, k and v, XLA would copy all three out of the result.
    "gpu": {"xla_gpu_dot_merger_threshold_mb": 0},
    "cpu": {
        "xla_cpu_prefer_vector_width": 512,  # Where the processor has it.
        "xla_cpu_copy_insertion_use_region_analysis": True,  # Or Adam copies its moments.
        "xla_disable_hlo_passes": "cse_barrier_expander",  # jax 0.10 would ignore `stored`.
    },
}


def job_mesh(config: MeshConfig, devices: Sequence[Any] | None = None) -> Mesh:
    """The mesh of a single run, over `devices` or else those of every process."""
    if not devices:
        hosts.check_joined()
    found = list(devices or jax.devices())
    chosen = [
        device
        for process in sorted({device.process_index for device in found})
        for device in [d for d in found if d.process_index == process][: config.max_devices]
    ]
    if len(chosen) % config.fsdp:
        raise UsageError(f"mesh.fsdp={config.fsdp} must divide the {len(chosen)} devices.")
    # Slices stay apart on the outermost axis, whose slower links then carry the least.
    slices = sorted({getattr(device, "slice_index", 0) or 0 for device in chosen})
    chosen.sort(key=lambda device: getattr(device, "slice_index", 0) or 0)
    if chosen[0].platform == "tpu" and len(slices) == 1 and len(chosen) == len(found):
        shape = len(chosen) // config.fsdp, config.fsdp
        grid = mesh_utils.create_device_mesh(shape, chosen, allow_split_physical_axes=True)
        chosen = list(grid.flat)
    return make_mesh(chosen, fsdp=config.fsdp)


def local_mesh(config: MeshConfig) -> Mesh:
    """For a process that predicts alone, on whatever devices it has."""
    devices = jax.local_devices()[: config.max_devices]
    return make_mesh(devices, fsdp=math.gcd(config.fsdp, len(devices)))


def make_mesh(devices: Sequence[Any], runs: int = 1, fsdp: int = 1) -> Mesh:
    """Devices go to runs first, which exchange nothing. Those left over split each run's rows."""
    groups = len(devices) // fsdp
    each = math.ceil(runs / groups)
    across = next(n for n in range(1, groups + 1) if groups % n == 0 and n * each >= runs)
    # Every mesh keeps the devices in one order, so the frozen weights never have to move.
    grid = np.array(devices).reshape(across, -1, fsdp)
    return Mesh(grid, (RUN, DATA, FSDP), axis_types=(jax.sharding.AxisType.Auto,) * 3)


def compiler_options(mesh: Mesh) -> dict[str, Any]:
    return _COMPILER_OPTIONS.get(mesh.devices.flat[0].platform, {})


def row_shards(mesh: Mesh) -> int:
    return mesh.size // mesh.shape[RUN]


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_run(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RUN))


def by_weight(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """A matrix is split along its longest side that divides evenly. Vectors are too small to."""
    parts = mesh.shape[FSDP]
    even = [axis for axis, size in enumerate(shape) if size % parts == 0]
    if parts == 1 or len(shape) < 2 or not even:
        return replicated(mesh)
    return NamedSharding(mesh, PartitionSpec(*[None] * max(even, key=shape.__getitem__), FSDP))


def by_run_and_weight(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RUN, *by_weight(mesh, shape[1:]).spec))


def by_row(mesh: Mesh, leading_axes: int = 0) -> Packed[NamedSharding]:
    """For a batch. Any axes before its rows are those of runs, steps and microbatches."""
    leading = (RUN, None, None)[:leading_axes]
    rows = NamedSharding(mesh, PartitionSpec(*leading, ROW_AXES))
    whole = NamedSharding(mesh, PartitionSpec(*leading))
    return Packed(rows, rows, rows, rows, whole, whole)


def load_onto(mesh: Mesh, backbone: Backbone, pretrained: Pretrained) -> Backbone:
    """Fills an abstract backbone with its weights."""
    enable_compile_cache()
    return with_weights(backbone, pretrained, lambda tensor: put_weights(tensor, mesh))


def put_weights(tree: Any, mesh: Mesh) -> Any:
    """A leaf is on every host, or already on these devices."""

    def put(x: np.ndarray | Array) -> Array:
        sharding = by_weight(mesh, x.shape)
        if not isinstance(x, jax.Array):
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)
        if x.sharding == sharding:
            return x
        if not x.sharding.is_equivalent_to(sharding, x.ndim):
            return jax.device_put(x, sharding)
        shards = [shard.data for shard in x.addressable_shards]  # Renamed for another mesh.
        return jax.make_array_from_single_device_arrays(x.shape, sharding, shards)

    return jax.tree.map(put, tree)


def put_stacked(runs: Sequence[Any], mesh: Mesh) -> Any:
    """Each run's tree, along a new leading axis. A host stacks only the runs that it trains."""

    def put(*leaves: Any) -> Array:
        # Runs that start from the pretrained weights hold the very same array.
        distinct = {id(leaf): leaf for leaf in leaves}
        fetched = {name: to_host(leaf) for name, leaf in distinct.items()}
        each = [fetched[id(leaf)] for leaf in leaves]
        dtype = jax.dtypes.canonicalize_dtype(np.result_type(*each))
        shape = (len(each), *each[0].shape)

        def shard(index: Any) -> np.ndarray:
            return np.array([x[index[1:]] for x in each[index[0]]], dtype)

        return jax.make_array_from_callback(shape, by_run_and_weight(mesh, shape), shard)

    return jax.tree.map(put, *runs)


def put_batch(
    build: Callable[[int, int], Packed[np.ndarray]], mesh: Mesh, leading_axes: int = 0
) -> Packed[Array]:
    """`build(i, j)` gives the jth share of the rows of the ith share of the runs.

    It is called for this host's devices only.
    """
    grid, host = mesh.devices.reshape(mesh.shape[RUN], -1), jax.process_index()
    own = {device: at for at, device in np.ndenumerate(grid) if device.process_index == host}
    shards = jax.device_put([build(*at) for at in own.values()], list(own))

    def join(sharding: NamedSharding, *parts: Array) -> Array:
        shape = list(parts[0].shape)
        for axis, names in enumerate(sharding.spec):
            shape[axis] *= 1 if names is None else grid.shape[names != RUN]
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, list(parts))

    fields = zip(by_row(mesh, leading_axes), *shards, strict=True)
    return Packed(*(jax.tree.map(functools.partial(join, s), *parts) for s, *parts in fields))


def take_run(stacked: Any, index: int, mesh: Mesh) -> Any:
    """One run's tree, laid on the devices as weights are."""

    def take(x: Array) -> Array:
        if mesh.size == 1:  # Needs no compilation.
            return put_weights(np.array(np.asarray(x)[index]), mesh)
        return _take(by_weight(mesh, x.shape[1:]))(x, index)

    return jax.tree.map(take, stacked)


def to_every_host(tree: Any) -> Any:
    """Copies of small arrays that each host can read. Every host must call it, and none waits."""
    leaves = [x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array)]
    if all(x.is_fully_addressable or x.is_fully_replicated for x in leaves):
        return tree
    sharding = leaves[0].sharding
    assert isinstance(sharding, NamedSharding)
    return _copy(sharding.update(spec=PartitionSpec()))(tree)


def to_host(tree: Any) -> Any:
    """Every host must call it. One leaf at a time, so that no device holds a whole model."""
    return jax.tree.map(lambda x: np.asarray(to_every_host(x)), tree)


@functools.cache
def _take(sharding: NamedSharding) -> Callable[[Array, int], Array]:
    def take(x: Array, index: Array) -> Array:
        # A sum with zeros moves one run between devices, where indexing would gather them all.
        chosen = (index == np.arange(len(x))).reshape(-1, *[1] * (x.ndim - 1))
        return jax.numpy.where(chosen, x, 0).sum(axis=0)

    return jax.jit(take, out_shardings=sharding)


@functools.cache
def _copy(sharding: NamedSharding) -> Callable[[Any], Any]:
    return jax.jit(lambda tree: tree, out_shardings=sharding)
