"""Runs the stages that methods ask for: each once, stacked where that pays, and resumably."""

import dataclasses
import functools
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from jaxuda.config.schema import MeshConfig, TrainConfig
from jaxuda.errors import DivergedError, UsageError
from jaxuda.models.backbone import Backbone
from jaxuda.models.peft import Params
from jaxuda.system import hosts, run_files
from jaxuda.system.allocator import release_freed_memory
from jaxuda.system.workers import Workers, is_worker
from jaxuda.training.checkpoints import Checkpoints, Restored, discard, started_stacks
from jaxuda.training.inference import infer
from jaxuda.training.loop import Hooks, train_stack
from jaxuda.training.monitor import Monitor
from jaxuda.training.results import Results
from jaxuda.training.sharding import job_mesh, take_run, to_host
from jaxuda.training.signals import deferred_stop
from jaxuda.training.sizing import (
    compile_step,
    device_memory,
    is_out_of_memory,
    lower_step,
    remedy_outside_the_pool,
    runs_that_fit,
    scoring_memory,
    size_step,
)
from jaxuda.training.stacking import Stack, cut, form_stacks
from jaxuda.training.stage import Plan, Result, Stage, Trained
from jaxuda.training.step import State

logger = logging.getLogger(__name__)

Whole = list[str] | None  # The members of a larger stack, whose checkpoint a part starts from.

_UNTRAINED = {"steps": 0, "seconds": 0.0, "compile_seconds": 0.0, "losses": []}


class Engine:
    """Every host makes the same calls. The first writes, and tells the others what it finds."""

    def __init__(
        self,
        folder: Path,
        backbone: Backbone,
        mesh: MeshConfig,
        train: TrainConfig,
        workers: Workers | None = None,
        earlier: Path | None = None,
    ) -> None:
        """Stages that have ended in the folder `earlier` are copied from there, and not trained."""
        self._workers = workers or Workers()
        self._sizing = threading.Lock()
        self._backbone = backbone
        self._config = mesh
        self._mesh = job_mesh(mesh)
        self._logging = train
        self._like = Stack.empty(self._mesh, train)
        self._memory = device_memory()
        self._upcoming: Stack | None = None
        self._compiler = ThreadPoolExecutor(1, "jaxuda-compile")
        self._results = Results(folder / run_files.STAGES)
        self._earlier = earlier and Results(earlier)
        self._checkpoints = folder / run_files.CHECKPOINTS
        self._events = folder / run_files.EVENTS

    def run(self, stages: Sequence[Stage]) -> list[Result | DivergedError]:
        """The outcome of each stage. Equal stages train once, and finished ones not at all."""
        asked = [dataclasses.replace(stage, revision=self._backbone.revision) for stage in stages]
        distinct = _distinct(asked)
        if not hosts.agree(list(distinct)):
            raise UsageError("The hosts ask for different stages. Do they run the same code?")
        if self._earlier:
            hosts.on_first(self._results.copy_from, self._earlier, [*distinct])
        like = self._like
        if self._workers.count > 1 and len(self._ended([*distinct])) < len(distinct):
            like = dataclasses.replace(
                like, one_core=self._has_a_stack_for_each_core([*distinct.values()])
            )
        # Each as it was, which keeps the resume bit-identical, if it still fits.
        started = [
            like.with_stages([distinct[name] for name in members])
            for members in hosts.on_first(started_stacks, self._checkpoints)
            if all(name in distinct for name in members)
        ]
        begun = {*self._ended([*distinct]), *(x for stack in started for x in stack.fingerprints)}
        waiting = [stage for name, stage in distinct.items() if name not in begun]
        untrained = [stage for stage in waiting if not stage.schedule.steps]
        self._train_all(started + form_stacks(waiting, like, self._config.max_stack), untrained)
        ended = self._ended([*distinct])
        return [self._results.outcome(x, ended[x.fingerprint]) for x in asked]

    def _ended(self, names: list[str]) -> dict[str, dict[str, Any]]:
        return hosts.on_first(self._results.summaries, names)

    def _has_a_stack_for_each_core(self, stages: Sequence[Stage]) -> bool:
        """Stages that have ended count too, so that a resumed round gets the same programs."""
        like = dataclasses.replace(self._like, one_core=True)
        stacks = form_stacks(stages, like, self._config.max_stack)
        fills = functools.partial(self._workers.fills_the_cores, len(stacks))
        return fills(0) and fills(self._memory_of(stacks[0]))

    def _memory_of(self, stack: Stack) -> int:
        with self._sizing:  # Or each worker would compile the same program.
            needs = size_step(stack, self._backbone.frozen)[0]
        return 2 * needs.state + needs.working  # A save copies the state.

    def _train_all(self, stacks: list[Stack], untrained: Sequence[Stage] = ()) -> None:
        members = [name for stack in stacks for name in stack.fingerprints]
        # A stack that was cut has checkpoints of its parts too, which must go first.
        overlap = len(set(members)) < len(members)
        if self._workers.count == 1 or len(stacks) + len(untrained) < 2 or overlap:
            self._train_in_turn(stacks)
            for stage in untrained:
                self._score(stage)
            return
        for stack in stacks:
            self._workers.submit(self._train_beside_others, stack)
        for stage in untrained:
            self._workers.submit(self._score, stage)
        self._workers.wait()

    def _train_beside_others(self, stack: Stack) -> None:
        with self._workers.memory(self._memory_of(stack)):
            self._train(stack)

    def _score(self, stage: Stage) -> None:
        params = stage.first_params(self._backbone.frozen)
        with self._workers.memory(scoring_memory(params)):
            self._keep(stage, params, _UNTRAINED)

    def _train_in_turn(self, stacks: list[Stack], whole: Whole = None) -> None:
        if is_worker():  # Workers share `_upcoming`, and leave no core free to compile ahead.
            for stack in stacks:
                self._train(stack, whole)
            return
        after = self._upcoming
        for one, upcoming in itertools.pairwise([*stacks, after]):
            assert one is not None
            self._upcoming = upcoming
            self._train(one, whole)
        self._upcoming = after

    def _compile_upcoming(self) -> None:
        """While the stack before it trains. Any error comes again when its turn does."""

        def compile_first_part(stack: Stack) -> None:
            while (most := runs_that_fit(stack, frozen, self._memory)) < len(stack.stages):
                stack = cut(stack, most)[0]
            compile_step(stack, frozen)

        frozen = self._backbone.frozen
        if self._upcoming and self._upcoming.devices[0].platform == "gpu":
            # XLA times kernels on the card as it compiles, and caches the winners. Beside a stack
            # that trains, it would measure noise, and compete for memory.
            self._compiler.submit(lower_step, self._upcoming, frozen)
        elif self._upcoming:
            self._compiler.submit(compile_first_part, self._upcoming)

    def _train(self, stack: Stack, whole: Whole = None) -> None:
        """In parts, if it does not fit."""
        members = stack.fingerprints
        if len(ended := self._ended(members)) < len(members):
            self._compiler.submit(lambda: None).result()  # Its program may be under way.
            most = self._most_runs(stack)
            if most >= len(members) and not self._attempt(stack, ended, whole):
                most = math.ceil(len(members) / 2)
            release_freed_memory()
            if most < len(members):
                has_saved = members in hosts.on_first(started_stacks, self._checkpoints)
                self._train_in_turn(cut(stack, most), members if has_saved else whole)
        if not any("failure" in summary for summary in self._ended(members).values()):
            hosts.on_first(discard, self._checkpoints, members)

    def _most_runs(self, stack: Stack) -> int:
        most = self._config.max_stack
        if stack.devices[0].platform == "cpu":
            most = most or stack.groups
        if most and most < len(stack.stages):  # It is resumed with other devices or keys.
            return most
        return min(hosts.from_each(runs_that_fit(stack, self._backbone.frozen, self._memory)))

    def _attempt(self, stack: Stack, ended: dict[str, Any], whole: Whole) -> bool:
        """False if the device ran out of memory, and halves of the stack may do."""
        try:
            self._train_and_keep(stack, ended, whole)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            name, count = stack.stages[0].name, len(stack.stages)
            said, fix = str(error).splitlines()[0], remedy_outside_the_pool(error)
            if count > 1 and not fix and not hosts.several():
                logger.warning(
                    "%d runs of %s ran out of memory, and go on in halves. (%s)", count, name, said
                )
                return False
            if count > 1 and not fix:
                fix = f"the same command with a mesh.max_stack below {count}"
            fix = fix or "model.remat=true or, in a new run folder, more train.microbatches"
            message = f"The device ran out of memory in {name}. Try {fix}."
            if hosts.several():  # The others may not have, so this host must exit as a failed one.
                error.add_note(message)
                raise
            raise UsageError(f"{message} ({said})") from error
        return True

    def _train_and_keep(self, stack: Stack, ended: dict[str, Any], whole: Whole) -> None:
        members, frozen = stack.fingerprints, self._backbone.frozen

        def resume(fresh: State) -> Restored:
            """From its own checkpoint or, until it has one, from its share of a larger stack's."""
            if (own := saves.restore(fresh, stack)) or whole is None:
                return own or Restored(0, fresh, {})
            first = whole.index(members[0])
            with closing(Checkpoints(self._checkpoints, whole)) as theirs:
                return theirs.restore_part(fresh, stack, range(first, first + len(members)))

        def after_call(index: int, monitor: Monitor) -> None:
            if not index:
                self._compile_upcoming()

        saves = Checkpoints(self._checkpoints, members)
        with deferred_stop(self._mesh) as stopping, closing(saves):
            hooks = Hooks(resume, saves.save, stopping, after_call)
            state, summaries = train_stack(stack, frozen, self._events, self._logging, hooks)
            trained, all_carried = state.params, state.carried
            steps, diverged = to_host((state.step, state.diverged))
            del state  # Frees the optimiser's.
            for index, stage in enumerate(stack.stages):
                if stage.fingerprint in ended:
                    continue
                if diverged[index]:
                    message = _divergence(stage, steps[index], saves.latest())
                    hosts.on_first(self._results.save_failure, stage.fingerprint, message)
                elif steps[index] == stack.steps:
                    params = stack.params_of(trained, index, frozen)
                    carried = take_run(all_carried, index, self._mesh)
                    self._keep(stage, params, summaries[index], carried)

    def _keep(
        self, stage: Stage, params: Params, summary: dict[str, Any], state: Any = None
    ) -> None:
        frozen, started, outputs = self._backbone.frozen, time.perf_counter(), {}
        for name, examples in stage.outputs.items():
            title = f"{stage.name}, encoding the {name}" if self._logging.progress else ""
            given = stage.model, frozen, params, examples, self._mesh, title
            outputs[name] = infer(*given, stoppable=not stage.schedule.steps)
        summary = {"name": stage.name, "fingerprint": stage.fingerprint} | summary
        summary["output_seconds"] = time.perf_counter() - started
        kept = to_host(params) if stage.keep_params else {}
        hosts.on_first(
            self._results.save, stage.fingerprint, summary, kept, outputs, to_host(state)
        )


def _distinct(stages: Sequence[Stage]) -> dict[str, Stage]:
    """By fingerprint. Each is scored on the rows of every run that asks for it."""
    found: dict[str, Stage] = {}
    for stage in stages:
        name = stage.fingerprint
        if name in found and found[name].scored_on:
            stage = dataclasses.replace(
                stage, scored_on={**found[name].scored_on, **stage.scored_on}
            )
        found[name] = stage
    return found


def _divergence(stage: Stage, step: int, saved: Path | None) -> str:
    return (
        f"Training diverged: the loss or a parameter is not finite at step "
        f"{step + 1} of {stage.name}, with seed {stage.seed}. "
        + (f"The last good checkpoint is kept in {saved}. " if saved else "")
        + f"Try a train.learning_rate below {stage.schedule.learning_rate:g}, in a new run folder."
    )


class Finished(NamedTuple):
    trained: Trained
    stages: list[dict[str, Any]]  # The summary of every stage that the plan asked for.


class Rounds:
    """Advances many plans together, so that their stages can be shared and stacked.

    It builds each plan's first stages at once, so that a mistake shows before anything trains.
    """

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._plans = plans
        self._asked = {index: next(plan) for index, plan in enumerate(plans)}

    def follow(
        self, train: Callable[[Sequence[Stage]], Sequence[Result | DivergedError]]
    ) -> Iterator[tuple[int, Finished | DivergedError]]:
        """Each plan's index and outcome, as it ends. One that diverges stops no other."""
        summaries: list[list[dict[str, Any]]] = [[] for _ in self._plans]
        while self._asked:
            answered, self._asked = self._asked, {}
            outcomes = iter(train([stage for stages in answered.values() for stage in stages]))
            for index, stages in answered.items():
                theirs = [next(outcomes) for _ in stages]
                failure = next((o for o in theirs if isinstance(o, DivergedError)), None)
                results = [outcome for outcome in theirs if isinstance(outcome, Result)]
                summaries[index] += [result.summary for result in results]
                plan = self._plans[index]
                try:
                    self._asked[index] = plan.throw(failure) if failure else plan.send(results)
                except DivergedError as error:
                    yield index, error
                except StopIteration as end:
                    yield index, Finished(end.value, summaries[index])
