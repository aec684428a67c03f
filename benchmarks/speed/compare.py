"""Times each workload beside transformers + peft at its fastest, in turns.

python -m benchmarks.speed.compare [WORKLOAD ...] [--texts short] [--large] [--eager] [--turns 5]

Both sides have the same weights, data, batch size, dropout, optimiser and allocator settings, and
must first compute the same loss or scores. Ours runs as its config has it. The peer takes the
fastest of float32 and bfloat16, of its two attentions, and of eager and compiled. Rates are in
real tokens or in texts, include building the batch, and leave out compiling.
"""

import argparse
import functools
import gc

import jax

from benchmarks.speed.ours import our_side, prepared_for
from benchmarks.speed.racing import in_own_process, print_header
from benchmarks.speed.workloads import TEXTS, WORKLOADS, filled
from jaxuda.models.backbone import PRESETS
from jaxuda.system.allocator import keep_freed_memory
from jaxuda.system.compile_cache import enable_compile_cache

_TRAINING = "Training", "dtype", "Tokens/s", "Over shuffled", "Over length-grouped", "Fastest peer"
_PREDICTION = (
    "Prediction",
    "dtype",
    "Texts/s",
    "Over PyTorch",
    "Over sentence-transformers",
    "Over ONNX Runtime",
    "PyTorch's fastest",
)


def compare(name: str, flags: argparse.Namespace) -> None:
    # Late: our side's process imports this file too, and should hold no PyTorch.
    import torch
    import transformers

    from benchmarks.speed.compare_prediction import compare_prediction
    from benchmarks.speed.compare_training import compare_training
    from benchmarks.speed.peer.steps import Trainer

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.compiler.reset()  # Or it would reach its limit of programs, and go on eagerly.
    torch._dynamo.config.recompile_limit = 64
    prepared = prepared_for(name, flags)
    backbone, folder = filled(prepared.backbone, flags.random_weights)
    stage, frozen = prepared.stage, backbone.frozen
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    new_trainer = functools.partial(Trainer, folder, stage, stage.first_params(frozen), device)
    with in_own_process(our_side, name, flags, PRESETS) as ours:
        if WORKLOADS[name].predicts:
            compare_prediction(name, prepared, frozen, ours, folder, new_trainer, flags)
        else:
            compare_training(name, stage, frozen, ours, new_trainer, flags)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--texts", choices=TEXTS, default="usual")
    parser.add_argument("--large", action="store_true", help="the papers' shapes, in bfloat16")
    parser.add_argument("--random_weights", action="store_true", help="as --large always has")
    parser.add_argument("--eager", action="store_true", help="skip torch.compile's minutes")
    parser.add_argument("--runs", type=int, default=1, help="that our side stacks")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--steps", type=int, default=5, help="in each side's turn")
    parser.add_argument("--predicted", type=int, default=500, help="the texts of a turn")
    flags = parser.parse_args(words)
    flags.random_weights |= flags.large
    if strangers := set(flags.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(strangers)}")
    keep_freed_memory()
    enable_compile_cache()

    for predicts, titles in ((False, _TRAINING), (True, _PREDICTION)):
        names = [x for x in flags.workloads or WORKLOADS if WORKLOADS[x].predicts == predicts]
        if names:
            print()
            print_header(*titles)
        for name in names:
            compare(name, flags)
            gc.collect()


if __name__ == "__main__":
    main()
