"""Kills a small stack once it has saved, resumes it, and compares it with one that never stopped.

python -m benchmarks.kit.resume

It exits 1 unless their parameters have the same bits.
"""

import dataclasses
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.workloads import WORKLOADS, prepare
from jaxuda.commands.bench import stages_like
from jaxuda.config.schema import MeshConfig, TrainConfig
from jaxuda.models.backbone import PRESETS, with_random_weights
from jaxuda.system.compile_cache import enable_compile_cache
from jaxuda.system.fingerprint import fingerprint
from jaxuda.training.checkpoints import Checkpoints
from jaxuda.training.engine import Engine


def kill_after_a_save() -> None:
    save = Checkpoints.save

    def save_and_die(self: Checkpoints, *arguments: object) -> None:
        save(self, *arguments)
        self.close()  # Waits until it is whole.
        os.kill(os.getpid(), signal.SIGKILL)

    Checkpoints.save = save_and_die


def train(folder: Path, presets: dict, kill: bool) -> None:
    """In a new process. It writes a digest of the parameters."""
    PRESETS.update(presets)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("jaxuda").setLevel(logging.INFO)
    enable_compile_cache()
    if kill:
        kill_after_a_save()
    config = WORKLOADS["masking"].config(True, {"train.steps": 10, "model.scan": True})
    abstract, stage, *_ = prepare(config, WORKLOADS["masking"].stage)
    train = dataclasses.replace(TrainConfig(), steps_per_call=4, checkpoint_every=4, progress=False)
    engine = Engine(folder, with_random_weights(abstract), MeshConfig(1, 2), train)
    results = engine.run(stages_like([stage], 2))
    (folder / "digest").write_text(fingerprint([result.params for result in results]))


def main() -> None:
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        whole, stopped = Path(scratch, "whole"), Path(scratch, "stopped")
        for folder, kill in ((whole, False), (stopped, True), (stopped, False)):
            process = context.Process(target=train, args=(folder, PRESETS, kill))
            process.start()
            process.join()
            if process.exitcode != (-signal.SIGKILL if kill else 0):
                sys.exit(f"Training in {folder.name} ended with {process.exitcode}.")
        if (whole / "digest").read_text() != (stopped / "digest").read_text():
            sys.exit("The resumed stack has other bits.")
    print("The resumed stack has the same bits.")


if __name__ == "__main__":
    main()
