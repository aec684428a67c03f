"""Times a stack that trains while the next one's step is lowered, and then while it is compiled.

python -m benchmarks.kit.ahead [--runs 60] [--steps 64]

On a GPU the engine only lowers ahead, as XLA times kernels on the card while it compiles. This
shows what compiling ahead would cost: set the last row beside `bench`'s for the same stack.
"""

import argparse
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from benchmarks.speed.racing import print_header, print_row
from benchmarks.speed.workloads import WORKLOADS, prepare
from jaxuda.commands.bench import stages_like
from jaxuda.models.backbone import with_random_weights
from jaxuda.models.peft import Params
from jaxuda.system.allocator import tune_allocators
from jaxuda.training.costs import peak_memory
from jaxuda.training.loop import Call, calls
from jaxuda.training.sizing import compile_ahead, compile_step
from jaxuda.training.stacking import Stack


def training(stack: Stack, frozen: Params) -> Iterator[Call]:
    """Without end, and with its first call compiled and done."""
    made = calls(stack, frozen, stack.first_state(frozen), range(10**7), contextlib.nullcontext)
    jax.block_until_ready(next(made).state)
    return made


def report(title: str, made: Iterator[Call], steps: int, busy: Callable[[], bool]) -> None:
    """Trains for at least so many steps, and for as long as another thread is `busy`."""
    started, taken = time.perf_counter(), 0
    while taken < steps or busy():
        call = next(made)
        jax.block_until_ready(call.state)
        taken += call.counts.shape[1]
    seconds, peak = time.perf_counter() - started, peak_memory(jax.local_devices()[0])
    print_row(title, f"{taken / seconds:.2f}", f"{seconds:.0f}", f"{peak / 1e9:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--steps", type=int, default=64)
    flags = parser.parse_args()
    tune_allocators()
    jax.config.update("jax_enable_compilation_cache", False)
    stacks = {}
    for name in ("masking", "classification"):
        abstract, stage, *_ = prepare(WORKLOADS[name].config(large=True), WORKLOADS[name].stage)
        if name == "masking":  # It is only the load, so it may compile quickly.
            stage = dataclasses.replace(stage, model=dataclasses.replace(stage.model, scan=True))
        stacks[name] = Stack(stages_like([stage], flags.runs), jax.local_devices()[:1])
    frozen = with_random_weights(abstract).frozen

    print_header("Training", "Steps/s", "Seconds", "Peak memory so far, GB")
    with contextlib.closing(training(stacks["masking"], frozen)) as made:
        report("Masking alone", made, flags.steps, busy=lambda: False)
        ahead = functools.partial(compile_ahead, limit=None)
        for title, work in (("prepared as the engine does", ahead), ("compiled", compile_step)):
            with ThreadPoolExecutor(1) as thread:
                job = thread.submit(work, stacks["classification"], frozen)
                title = f"Masking, while classification is {title}"
                report(title, made, flags.steps, busy=lambda job=job: not job.done())
                job.result()
    with contextlib.closing(training(stacks["classification"], frozen)) as made:
        report("Classification, as it was compiled", made, flags.steps, busy=lambda: False)


if __name__ == "__main__":
    main()
