"""Trains the unfinished runs of a folder, scores them and writes their files."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxuda import run_files
from jaxuda.classifier import Classifier, prepare_backbone, write_trained
from jaxuda.data.domains import pool
from jaxuda.data.problem import Problem
from jaxuda.data.prompts import Prompt
from jaxuda.errors import DivergedError, UsageError, unknown
from jaxuda.evaluation.predictions import encoder_for
from jaxuda.experiments.scoring import score
from jaxuda.experiments.sweep import Cell
from jaxuda.experiments.upper_bounds import labelled_target, oracle_problem
from jaxuda.methods import METHODS, plan_for
from jaxuda.methods.task import Task
from jaxuda.models.assembly import Codec, assemble
from jaxuda.models.backbone import Model
from jaxuda.models.hub import Pretrained
from jaxuda.storage import write_whole
from jaxuda.training.engine import Engine, Finished

logger = logging.getLogger(__name__)


@dataclass
class _Run:
    """One run folder. It has one task or, to find the best source, one for each source."""

    folder: Path
    cell: Cell
    problem: Problem
    positive: str | None
    tasks: list[Task]
    finished: dict[int, Finished] = field(default_factory=dict)


def train_cells(
    workdir: Path,
    record: run_files.Record,
    cells: Mapping[Path, Cell],
    problem: Problem,
    pretrained: Pretrained,
) -> None:
    config = record.config
    for cell in cells.values():
        if cell.config.method not in METHODS:
            raise unknown("method", cell.config.method, METHODS)
    backbone, mesh = prepare_backbone(pretrained, config)
    model, codec = assemble(backbone, config, problem.labels)
    runs = [_prepare(folder, cell, problem, model, codec) for folder, cell in cells.items()]
    owners = [(run, index) for run in runs for index in range(len(run.tasks))]
    engine = Engine(workdir, backbone, config.mesh, config.train)
    # This builds the first stages. Until it has passed, a mistake leaves the folder unclaimed.
    outcomes = engine.follow([plan_for(run.tasks[index]) for run, index in owners])
    run_files.write_record(workdir, record)

    device = mesh.devices.flat[0].device_kind
    logger.info("Training %s on %d x %s, in %s", backbone.name, mesh.size, device, workdir)
    logger.info("Source rows by label: %s", dict(Counter(pool(problem.sources).labels)))
    if isinstance(codec, Prompt):
        logger.info("Prompt: %r, answered with %s", codec.template, [*codec.label_words.values()])
    shared = {
        "truncated_share": _truncated_shares(problem, codec),
        "devices": {"kind": device, "count": mesh.size},
    }

    failures = []
    for plan, outcome in outcomes:
        if isinstance(outcome, DivergedError):
            failures.append(str(outcome))
            continue
        run, index = owners[plan]
        run.finished[index] = outcome
        if len(run.finished) == len(run.tasks):
            its_record = record._replace(config=run.cell.config)
            candidates = [
                Classifier(backbone, codec, run.finished[index].trained, mesh, its_record)
                for index in range(len(run.tasks))
            ]
            run_files.write_record(run.folder, its_record)
            _finish(run, candidates, shared)
            run.finished.clear()  # Its parameters may be large.
    if failures:
        raise DivergedError("\n".join(dict.fromkeys(failures)))


def _prepare(folder: Path, cell: Cell, problem: Problem, model: Model, codec: Codec) -> _Run:
    config, method = cell.config, METHODS[cell.config.method]
    positive = problem.positive_label(config.data.positive_label)
    if method.trains_on_target_labels:
        problem = oracle_problem(problem)
    groups = [problem.sources]
    if config.data.best_source:
        if method.several_sources:
            raise UsageError(
                f"data.best_source trains on one source, which {config.method} cannot."
            )
        labelled_target(problem, "data.best_source")
        groups = [(source,) for source in problem.sources]
    index = None if positive is None else codec.labels.index(positive)
    tasks = [Task(sources, problem.target_texts, codec, model, config, index) for sources in groups]
    return _Run(folder, cell, problem, positive, tasks)


def _finish(run: _Run, candidates: list[Classifier], shared: dict[str, Any]) -> None:
    config, problem = run.cell.config, run.problem
    progress, best, choice = config.train.progress, 0, {}
    on_target = [score(one, problem.target_test, run.positive, progress) for one in candidates]
    if config.data.best_source:
        f1s = [scored.scores["f1"] for scored in on_target if scored.scores]
        best = f1s.index(max(f1s))
        names = [source.name for source in problem.sources]
        choice = {"best_source": names[best], "target_f1s": dict(zip(names, f1s, strict=True))}
    classifier, target = candidates[best], on_target[best]
    source = score(classifier, problem.source_test, run.positive, progress)

    stages = [stage for _, done in sorted(run.finished.items()) for stage in done.stages]
    parts = "seconds", "compile_seconds", "output_seconds"
    classifier.metrics = {
        "method": config.method,
        "seed": config.seed,
        "swept": run.cell.swept,
        "upper_bound": config.data.best_source or METHODS[config.method].trains_on_target_labels,
        **{side: s.scores for side, s in (("source", source), ("target", target)) if s.scores},
        **choice,
        **run.finished[best].trained.details,
        **shared,
        "seconds": sum(stage[part] for stage in stages for part in parts),
        "stages": stages,
    }
    path = run.folder / run_files.PREDICTIONS
    write_whole(path, encoder_for(path)(target.table))
    write_trained(run.folder, classifier)


def _truncated_shares(problem: Problem, codec: Codec) -> dict[str, float]:
    shares = {}
    for side, texts in (("source", pool(problem.sources).texts), ("target", problem.target_texts)):
        shares[side] = share = codec.inputs(texts).truncated / len(texts)
        if share:
            message = "%.1f%% of the %s texts are shortened to fit data.max_length=%d."
            logger.info(message, 100 * share, side, codec.max_length)
    return shares
