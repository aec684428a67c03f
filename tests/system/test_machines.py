"""What the command assumes of the machine that it starts on."""

import os
import platform
import types

import pytest

from jaxuda.config.schema import MeshConfig
from jaxuda.system import allocator, hosts
from jaxuda.training.costs import peak_flops
from tests.support.processes import python


@pytest.mark.parametrize(
    ("kind", "teraflops"),
    [
        ("TPU v5e", 197),
        ("TPU v5 lite", 197),
        ("TPU v5", 459),
        ("TPU v6 lite", 918),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA RTX A1000", None),
        ("TPU v4", 275),
        ("TPU v4 lite", 138),
        ("NVIDIA GH200 480GB", 989),
        ("NVIDIA B200", 2250),
        ("NVIDIA L4", 121),
        ("NVIDIA L40S", 362),
    ],
)
def test_a_device_gets_its_own_peak_or_none(kind, teraflops):
    device = types.SimpleNamespace(device_kind=kind, platform="gpu")
    assert peak_flops(device, "bfloat16") == (teraflops and teraflops * 1e12)


@pytest.mark.parametrize("has_plugin", [False, True])
def test_one_malloc_arena_is_only_for_a_cpu_and_jax_may_fill_a_card(monkeypatch, has_plugin):
    tuned = []
    monkeypatch.setattr(os, "environ", {})
    libc = types.SimpleNamespace(mallopt=lambda *given: tuned.append(given))
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda _: libc)
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(allocator, "_keepers", 0)
    monkeypatch.setattr(allocator, "may_have_an_accelerator", lambda: has_plugin)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr(allocator.subprocess, "check_output", lambda *_, **__: "81559\n")
    allocator.tune_allocators()
    assert (bool(tuned), os.environ) == (not has_plugin, {"XLA_CLIENT_MEM_FRACTION": "0.92"})

    monkeypatch.setattr(os, "environ", {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"})
    allocator.tune_allocators()
    assert "XLA_CLIENT_MEM_FRACTION" not in os.environ  # JAX refuses the two together.


@pytest.mark.parametrize(
    ("address", "keys", "environment", "cards"),
    [
        ("localhost", {}, {}, [1]),
        ("127.0.0.1", {"max_devices": 4}, {}, [4, 5, 6, 7]),
        ("localhost", {}, {"CUDA_VISIBLE_DEVICES": "3"}, None),
        ("first-host", {}, {}, None),
    ],
)
def test_processes_on_one_host_take_cards_of_their_own(
    monkeypatch, address, keys, environment, cards
):
    asked = {}
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **given: asked.update(given))
    hosts.join(MeshConfig(coordinator=f"{address}:1", processes=2, process_id=1, **keys))
    assert asked["local_device_ids"] == cards


@pytest.mark.parametrize(
    ("listed", "share"), [("81559\n", "0.92"), ("81559\n16384\n", "0.81"), ("[N/A]\n", "0.75")]
)
def test_a_small_card_keeps_room_outside_jaxs_pool(monkeypatch, listed, share):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(allocator, "_keepers", 0)
    monkeypatch.setattr(allocator, "may_have_an_accelerator", lambda: True)
    monkeypatch.setattr(allocator.subprocess, "check_output", lambda *_, **__: listed)
    allocator.tune_allocators()
    assert os.environ == {"XLA_CLIENT_MEM_FRACTION": share}


_FAULTS = """
import resource, threading
import jaxuda.system.allocator as allocator

# As in a notebook, other threads have arenas of their own by now.
threads = [threading.Thread(target=lambda: bytes(10**4)) for _ in range(4)]
[[thread.start(), thread.join()] for thread in threads]
with allocator.keeping_freed_memory():
    import jax, jax.numpy as jnp

    step = jax.jit(lambda x: jnp.sin(x @ x.T) @ x)
    x, faults = jnp.ones((6000, 16)), []
    for _ in range(12):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        step(x).block_until_ready()
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
resident = lambda: int(open("/proc/self/statm").read().split()[1])
before = resident()
block = b"x" * 2**29
del block
print(min(faults), resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_call_from_python_reuses_a_steps_memory_and_then_frees_as_before():
    done = python("-c", _FAULTS)
    faults, kept = map(int, done.stdout.split())
    assert faults < 100  # The step's buffer has 35,000 pages.
    assert kept < 2**29 / 4096 / 10
