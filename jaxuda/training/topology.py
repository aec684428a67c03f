"""Describes the chips of a TPU slice to the compiler, on a machine that has none."""

import importlib.util
import os
import re
from typing import Any, NamedTuple

from jaxuda.errors import UsageError, unknown

_GIB = 2**30
# A chip's memory, less what the runtime keeps for itself, and whether its two cores act as one.
_CHIPS = {
    "v4": (30.75 * _GIB, True),
    "v5e": (15.75 * _GIB, False),
    "v5p": (95 * _GIB, True),
    "v6e": (31.25 * _GIB, False),
}
# With these, libtpu asks no cloud metadata server what machine it is on.
_NO_METADATA = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-16",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # It takes no chip, so it need not wait for a job that has.
}


class Topology(NamedTuple):
    name: str
    devices: list[Any]
    memory: int  # Bytes on each.


def describe_topology(name: str) -> Topology:
    """Call it before JAX has made an array. It keeps this process to the CPU."""
    if not (parts := re.fullmatch(r"(\w+):\d+(x\d+){1,2}", name)):
        raise UsageError(f"A topology is written like v5e:4x4 or v4:2x2x4, and not {name!r}.")
    if parts[1] not in _CHIPS:
        raise unknown("kind of TPU", parts[1], _CHIPS)
    if importlib.util.find_spec("libtpu") is None:
        raise UsageError('compile needs the TPU compiler, but no TPU. Run: pip install "jax[tpu]"')
    os.environ.update(_NO_METADATA)
    import jax
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # It reads back only onto real chips.
    memory, joined = _CHIPS[parts[1]]
    cores = {"chip_config_name": "megacore"} if joined else {}
    try:
        found = topologies.get_topology_desc(topology_name=name, platform="tpu", **cores)
    except jax.errors.JaxRuntimeError as error:
        raise UsageError(f"libtpu knows no topology {name}: {str(error).splitlines()[0]}") from None
    return Topology(name, list(found.devices), int(memory))
