"""One process of a job, with two devices and its collectives on loopback.

python -m tests.support.host MODULE ARGUMENTS...
"""

import functools
import runpy
import sys

import jax
from jaxlib import _jax

jax.config.update("jax_num_cpu_devices", 2)
_jax.make_gloo_tcp_collectives = functools.partial(
    _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
sys.argv.pop(0)
runpy.run_module(sys.argv[0], run_name="__main__")
