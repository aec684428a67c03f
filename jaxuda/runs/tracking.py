"""Tells TensorBoard, a callback and the terminal how each run and the whole sweep are doing."""

import datetime
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxuda.config.freeze import flatten
from jaxuda.config.sweep import Run, label, safe_name
from jaxuda.system import hosts, run_files
from jaxuda.system.events import Callback, Events, Track
from jaxuda.training.costs import FlopCounter
from jaxuda.training.stage import Stage

_FINAL = "scores"
_METRICS = "accuracy", "f1", "macro_f1", "average_precision"


class SweepProgress:
    """By the useful FLOPs of the train steps."""

    def __init__(self, stages: Iterable[Stage], clock: Callable[[], float] = time.monotonic):
        """`stages` are those that have not ended."""
        self._counter, self._clock = FlopCounter(), clock
        self._waiting = {stage.fingerprint: stage for stage in stages}
        self._total = sum(map(self._flops, self._waiting.values()))
        self._done = 0.0
        self._steps: dict[Path, int] = {}
        self._started = 0.0

    def advance(self, stage: Stage, place: Path, step: int) -> str:
        """Work counts from a stage's first report.

        The time before it went on loading and compiling, and the steps may be an earlier command's.
        """
        if not self._steps:
            self._started = self._clock()
        each = self._counter.step(stage)
        if place not in self._steps:
            self._total += self._flops(stage) - self._take_planned(stage) - step * each
        self._done += (step - self._steps.get(place, step)) * each
        self._steps[place] = step
        if not self._done:
            return ""
        share = self._done / max(self._total, self._done)
        left = (self._clock() - self._started) * (1 - share) / share
        return f"sweep {share:.0%}, about {datetime.timedelta(seconds=round(left))} left"

    def _flops(self, stage: Stage) -> float:
        return stage.schedule.steps * self._counter.step(stage)

    def _take_planned(self, stage: Stage) -> float:
        """A stage that rests on earlier results was planned on made-up ones, so it may differ."""
        namesakes = (key for key, other in self._waiting.items() if other.name == stage.name)
        key = stage.fingerprint if stage.fingerprint in self._waiting else next(namesakes, None)
        return 0.0 if key is None else self._flops(self._waiting.pop(key))


def final_values(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {"seconds": metrics["seconds"]} | {
        f"final/{side}/{name}": metrics[side][name]
        for side in ("source", "target")
        for name in _METRICS
        if name in metrics.get(side, ())
    }


class Tracker:
    def __init__(
        self, workdir: Path, callback: Callback | None, progress: SweepProgress | None
    ) -> None:
        self._events = workdir / run_files.EVENTS
        self._callback, self._progress = callback, progress
        self._asked: Counter[tuple[Path, str]] = Counter()

    def tracked(self, run: Run, stage: Stage) -> Stage:
        """A run's second stage of one name is numbered."""
        self._asked[run.folder, stage.name] += 1
        count = self._asked[run.folder, stage.name] + (stage.name == _FINAL)
        track = self._track(run, stage.name if count == 1 else f"{stage.name}-{count}")
        if self._progress:
            advance = functools.partial(self._progress.advance, stage, Path(track.folder))
            track = track._replace(advance=advance)
        return replace(stage, track=track)

    def report_end(self, run: Run, values: dict[str, float]) -> None:
        tracks = [self._track(run, _FINAL)] * hosts.is_first()
        with closing(Events(self._events, tracks, -1)) as events:
            events.add(0, values, 0)

    def _track(self, run: Run, stage: str) -> Track:
        settings = (f"{key}={label(value)}" for key, value in run.swept.items())
        parts = run.pair.replace("→", "-to-"), "-".join([run.variant, *settings])
        name = "/".join([*map(safe_name, parts), f"seed{run.config.seed}"])
        config = {k: x for k, x in flatten(run.config).items() if not k.startswith("sweep.")}
        return Track(name, safe_name(stage), config, self._callback)
