"""Runs the stages that methods ask for: each once, stacked where that pays, and resumably."""

import operator
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxuda import run_files
from jaxuda.config.schema import MeshConfig, TrainConfig
from jaxuda.errors import DivergedError
from jaxuda.models.backbone import Backbone
from jaxuda.training import checkpoints
from jaxuda.training.checkpoints import Checkpoints
from jaxuda.training.fingerprint import fingerprint
from jaxuda.training.host_memory import release_freed_memory
from jaxuda.training.inference import infer
from jaxuda.training.loop import train_stack
from jaxuda.training.mesh import local_devices, make_mesh
from jaxuda.training.results import Results
from jaxuda.training.signals import deferred_stop
from jaxuda.training.stacking import Run, Stack, form_stacks, runs_that_fit
from jaxuda.training.stage import Plan, Result, Stage, Trained
from jaxuda.training.step import State


class Finished(NamedTuple):
    trained: Trained
    stages: list[dict[str, Any]]  # The summary of every stage that the plan asked for.


class Engine:
    def __init__(
        self, folder: Path, backbone: Backbone, mesh: MeshConfig, logging: TrainConfig
    ) -> None:
        self._backbone = backbone
        self._devices = local_devices(mesh.max_devices)
        self._max_stack = mesh.max_stack
        self._logging = logging
        self._results = Results(folder / run_files.STAGES)
        self._checkpoints = folder / run_files.CHECKPOINTS
        self._events = folder / run_files.EVENTS
        self._failures: dict[str, DivergedError] = {}

    def follow(self, plans: Sequence[Plan]) -> Iterator[tuple[int, Finished | DivergedError]]:
        """Advances all plans together, so that their stages can be shared and stacked.

        The first stages are built at once, and nothing trains until the iterator is read. It
        gives each plan's index and outcome as the plan ends. One that diverges stops no other.
        """
        return self._rounds(plans, {index: next(plan) for index, plan in enumerate(plans)})

    def _rounds(
        self, plans: Sequence[Plan], asked: dict[int, list[Stage]]
    ) -> Iterator[tuple[int, Finished | DivergedError]]:
        summaries: list[list[dict[str, Any]]] = [[] for _ in plans]
        while asked:
            outcomes = iter(self.run([stage for stages in asked.values() for stage in stages]))
            answered, asked = asked, {}
            for index, stages in answered.items():
                theirs = [next(outcomes) for _ in stages]
                if failure := next((o for o in theirs if isinstance(o, DivergedError)), None):
                    yield index, failure
                    continue
                results = [outcome for outcome in theirs if isinstance(outcome, Result)]
                summaries[index] += [result.summary for result in results]
                try:
                    asked[index] = plans[index].send(results)
                except StopIteration as end:
                    yield index, Finished(end.value, summaries[index])

    def run(self, stages: Sequence[Stage]) -> list[Result | DivergedError]:
        """The outcome of each stage. Equal stages train once, and finished ones not at all."""
        names = [fingerprint(self._backbone.revision, stage) for stage in stages]
        runs = {name: Run(name, stage) for name, stage in zip(names, stages, strict=True)}

        # A stack that was interrupted goes on as it was, which keeps the resume bit-identical.
        for members in list(checkpoints.started_stacks(self._checkpoints)):
            if all(name in runs for name in members):
                self._train([runs[name] for name in members])
        waiting = [run for name, run in runs.items() if not self._has_ended(name)]
        for stack in form_stacks(waiting, self._capacity):
            self._train(stack)
        return [self._failures.get(name) or self._results.load(name) for name in names]

    def _has_ended(self, name: str) -> bool:
        return name in self._results or name in self._failures

    def _capacity(self, run: Run) -> int:
        if self._max_stack:
            return self._max_stack
        device = self._devices[0]
        memory = (device.memory_stats() or {}).get("bytes_limit")
        if device.platform == "cpu" or not memory:  # One run already fills a CPU.
            return len(self._devices)
        return len(self._devices) * runs_that_fit(run, self._backbone.frozen, device, memory)

    def _train(self, runs: Sequence[Run]) -> None:
        members = [run.fingerprint for run in runs]
        if not all(map(self._has_ended, members)):
            stack, frozen = Stack(runs, self._devices), self._backbone.frozen
            with deferred_stop() as stopping, Checkpoints(self._checkpoints, members) as saves:
                state, summaries = train_stack(
                    stack, frozen, saves, stopping, self._events, self._logging
                )
                for index, run in enumerate(runs):
                    own = jax.tree.map(operator.itemgetter(index), state)
                    self._keep(run, own, summaries[index], saves.latest())
            release_freed_memory()
        if all(name in self._results for name in members):
            checkpoints.discard(self._checkpoints, members)

    def _keep(self, run: Run, state: State, summary: dict[str, Any], saved: Path | None) -> None:
        stage = run.stage
        if state.diverged:
            self._failures[run.fingerprint] = DivergedError(
                f"Training diverged: the loss or a parameter is not finite at step "
                f"{state.step + 1} of {stage.name}, with seed {stage.seed}. "
                + (f"The last good checkpoint is kept in {saved}. " if saved else "")
                + f"Try a train.learning_rate below {stage.schedule.learning_rate:g}, "
                "in a new run folder."
            )
        elif state.step == stage.schedule.steps and run.fingerprint not in self._results:
            started, outputs = time.perf_counter(), {}
            for name, examples in stage.outputs.items():
                title = f"{stage.name}, encoding the {name}" if self._logging.progress else ""
                frozen, mesh = self._backbone.frozen, make_mesh(self._devices)
                outputs[name] = infer(stage.model, frozen, state.params, examples, mesh, title)
            summary = {"name": stage.name, "fingerprint": run.fingerprint} | summary
            summary["output_seconds"] = time.perf_counter() - started
            params = state.params if stage.keep_params else {}
            self._results.save(Result(run.fingerprint, params, summary, outputs))
