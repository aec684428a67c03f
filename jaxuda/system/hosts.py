"""The processes of one job, which all run the same program. A lone one needs no JAX here."""

import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from jaxuda.errors import UsageError

if TYPE_CHECKING:  # `--help` imports this file.
    from jaxuda.config.schema import MeshConfig

T = TypeVar("T")

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


def join(config: "MeshConfig") -> None:
    """Waits for the job's other processes, if the config has any. It comes before any array."""
    given = config.coordinator or None, config.processes, config.process_id
    if not config.distributed and given == (None, None, None):
        return
    import jax

    if jax.distributed.is_initialized():
        return
    address, _, port = config.coordinator.rpartition(":")
    if config.coordinator and not (address and port.isdigit()):
        raise UsageError(f"mesh.coordinator must be HOST:PORT, but is {config.coordinator!r}.")
    # Its handler would swallow a SIGTERM between stages. See training/signals.py for ours.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            *given,
            local_device_ids=_own_cards(config) if address in _LOOPBACK else None,
            cluster_detection_method=None if None in given else "deactivate",
            coordinator_bind_address=config.coordinator if address in _LOOPBACK else None,
            heartbeat_timeout_seconds=config.timeout,
            shutdown_timeout_seconds=config.timeout,
        )
    except (ValueError, RuntimeError) as error:
        raise UsageError(
            f"Cannot join the other processes: {error} Outside a TPU pod, Slurm and Open MPI, "
            "give mesh.coordinator, mesh.processes and mesh.process_id. To run alone, give none "
            "of them and set mesh.distributed=false."
        ) from error


def check_joined() -> None:
    """On a TPU pod, JAX has a process on every host whether or not they were joined."""
    if importlib.util.find_spec("libtpu") is None:
        return
    import jax

    if not jax.distributed.is_initialized() and jax.process_count() > 1:
        raise UsageError(
            f"This is one of the {jax.process_count()} hosts of a TPU pod. Set "
            "mesh.distributed=true, and run the same command on every host."
        )


def _own_cards(config: "MeshConfig") -> list[int] | None:
    """Processes on one host would each take all of its GPUs, unless the user has dealt them out."""
    dealt = {"CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"} & os.environ.keys()
    if dealt or config.process_id is None or config.processes == 1:
        return None
    count = config.max_devices or 1
    return [*range(config.process_id * count, (config.process_id + 1) * count)]


def several() -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    return not several() or sys.modules["jax"].process_index() == 0


def on_first(task: Callable[..., T], *arguments: Any) -> T:
    """Runs `task` on the first host alone. Every host waits, and gets its value or its refusal.

    All that writes a run folder, or decides by what it holds, goes through here. So no host can
    take another branch than the rest, and leave them waiting. The value must survive JSON.
    """
    if not several():
        return task(*arguments)
    answer: dict[str, Any] = {}
    if is_first():
        try:
            answer["value"] = task(*arguments)
        except UsageError as error:
            answer["refusal"] = str(error)
    answer = json.loads(_broadcast(json.dumps(answer).encode()))
    if "refusal" in answer:
        raise UsageError(answer["refusal"])
    return answer["value"]


def from_each(number: int) -> list[int]:
    """Every host's value of a 32-bit number, in the order of the hosts."""
    if not several():
        return [number]
    import numpy as np
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(np.uint32(number)).tolist()


def agree(value: object) -> bool:
    """Whether `value` prints alike on every host."""
    return len(set(from_each(zlib.crc32(repr(value).encode())))) == 1


def _broadcast(message: bytes) -> bytes:
    import numpy as np
    from jax.experimental import multihost_utils

    length = from_each(len(message))[0]
    room = 1 << max(length, 1024).bit_length()  # Each size is a compilation.
    padded = np.frombuffer(message.ljust(room), np.uint8)
    return multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes()[:length]
