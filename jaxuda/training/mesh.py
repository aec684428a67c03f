"""The device mesh, and how each kind of array lies on it."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxuda.data.packing import Packed

RUN, DATA = "run", "data"


def local_devices(limit: int | None = None) -> tuple[jax.Device, ...]:
    return tuple(jax.local_devices()[:limit])


def make_mesh(devices: Sequence[jax.Device], runs: int = 1) -> Mesh:
    """Devices go to runs first, which exchange nothing. Those left over split each run's rows."""
    shape = (math.gcd(runs, len(devices)), -1)
    # Every mesh keeps the devices in one order, so the frozen weights never have to move.
    grid = np.array(devices).reshape(shape)
    return Mesh(grid, (RUN, DATA), axis_types=(jax.sharding.AxisType.Auto,) * 2)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_run(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RUN))


def by_row(mesh: Mesh, leading_axes: int = 0) -> Packed[NamedSharding]:
    """For a batch. Any axes before its rows are those of runs, then of microbatches."""
    leading = (RUN, None)[:leading_axes]
    rows = NamedSharding(mesh, PartitionSpec(*leading, DATA))
    whole = NamedSharding(mesh, PartitionSpec(*leading))
    return Packed(rows, rows, rows, rows, whole, whole)
