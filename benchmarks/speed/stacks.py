"""The stacks of a table on GPUs: their real tokens, their programs, and whether the feed keeps up.

python -m benchmarks.speed.stacks [CONFIG] [--cards 1] [--steps N]

It runs no model and needs no GPU. Every step of every run is planned, so that a rare fuller step
counts as the program that it would cost. No stack is cut to fit memory: `compile` shows that.
"""

import argparse
import contextlib
import time

import jax

import jaxuda
from benchmarks.speed.racing import print_header, print_row
from jaxuda.commands.compile.steps import planned_stacks
from jaxuda.commands.dry_run import plan_dry_run
from jaxuda.config.freeze import freeze
from jaxuda.runs.devices import with_dtype
from jaxuda.training.sharding import job_mesh
from jaxuda.training.stacking import Stack

_FED_STEPS = 1024  # Enough to include the masking of several windows.
_MOST_RUNS = 1024  # In place of a CPU's one for each device.


def shapes_of(stack: Stack, steps: int) -> set[tuple[int, ...]]:
    feed = stack.feed()
    return {tuple(feed.rows(range(at, min(at + 16, steps))).values()) for at in range(0, steps, 16)}


def feed_seconds(stack: Stack, steps: int) -> float:
    """For a step, in calls of 4 as on eight cards. The devices here are the CPU's."""
    fed = Stack(stack.stages, stack.devices, stack.fsdp, given_steps_per_call=4).feed()
    calls = [range(at, at + 4) for at in range(0, steps, 4)]
    started = time.perf_counter()
    with contextlib.closing(fed.prefetch(calls)) as loads:
        for _ in loads:
            pass
    return (time.perf_counter() - started) / (4 * len(calls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="feuda/amazon_table", metavar="CONFIG")
    parser.add_argument("--cards", type=int, default=1)
    parser.add_argument("--steps", type=int, help="plan only so many of each stage")
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", flags.cards)
    config = with_dtype(freeze(jaxuda.get_config(flags.config)))

    programs, like = set(), Stack.empty(job_mesh(config.mesh), config.train)
    print_header("Stages", "Runs", "Rows", "Real tokens", "Shapes", "Feed, ms a step")
    for group in plan_dry_run(config, "cpu"):
        for stack in planned_stacks(group, like, config.mesh.max_stack or _MOST_RUNS):
            steps = min(flags.steps or stack.steps, stack.steps)
            shapes = shapes_of(stack, steps)
            programs |= {(stack.program, shape) for shape in shapes}
            names = ", ".join(dict.fromkeys(stage.name for stage in stack.stages))
            rows = ", ".join(f"{n} x ({a} + {b})" for (a, b), n in stack.layouts.values())
            feed = f"{1000 * feed_seconds(stack, min(steps, _FED_STEPS)):.1f}"
            print_row(names, len(stack.stages), rows, f"{stack.real_share:.1%}", len(shapes), feed)
    print(f"\n{len(programs)} programs of train steps.")


if __name__ == "__main__":
    main()
