"""Trains the unfinished runs of a folder, scores them and writes their files."""

import dataclasses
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
from jaxuda.data.word_choice import Ranking, ranking
from jaxuda.errors import DivergedError
from jaxuda.evaluation.predictions import encoder_for
from jaxuda.experiments.analyses import embedding_map, masked_scores
from jaxuda.experiments.scoring import score
from jaxuda.experiments.sweep import Cell
from jaxuda.experiments.tasks import tasks_for
from jaxuda.experiments.upper_bounds import UPPER_BOUNDS
from jaxuda.methods import find_method, plan_for
from jaxuda.methods.task import Task
from jaxuda.models.assembly import Codec, assemble
from jaxuda.models.backbone import Model
from jaxuda.models.hub import Pretrained
from jaxuda.reports.embedding_map import check_installed
from jaxuda.storage import write_whole
from jaxuda.training.engine import Engine, Finished

logger = logging.getLogger(__name__)


@dataclass
class _Run:
    """One run folder. It has one task or, to find the best source, one for each source."""

    folder: Path
    cell: Cell
    record: run_files.Record
    problem: Problem
    positive: str | None
    tasks: list[Task]
    rankings: dict[str, Ranking]  # Of the words to mask at inference.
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
        find_method(cell.config.method)
    if config.report.embedding_map:
        check_installed()
    backbone, mesh = prepare_backbone(pretrained, config)
    model, codec = assemble(backbone, config, problem.labels, pairs=len(problem.columns) > 1)
    runs = [_prepare(folder, cell, record, problem, model, codec) for folder, cell in cells.items()]
    owners = [(run, index) for run in runs for index in range(len(run.tasks))]
    engine = Engine(workdir, backbone, config.mesh, config.train)
    # This builds the first stages. Until it has passed, a mistake leaves the folder unclaimed.
    outcomes = engine.follow([plan_for(run.tasks[index]) for run, index in owners])
    run_files.write_record(workdir, record.of_run(config))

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
            candidates = [
                Classifier(
                    backbone, codec, run.finished[index].trained, mesh, run.record, problem.columns
                )
                for index in range(len(run.tasks))
            ]
            run_files.write_record(run.folder, run.record)
            _finish(run, candidates, shared)
            run.finished.clear()  # Its parameters may be large.
    if failures:
        raise DivergedError("\n".join(dict.fromkeys(failures)))


def _prepare(
    folder: Path, cell: Cell, record: run_files.Record, problem: Problem, model: Model, codec: Codec
) -> _Run:
    config = cell.config
    positive = problem.positive_label(config.data.positive_label)
    if config.method in UPPER_BOUNDS:
        problem = UPPER_BOUNDS[config.method](problem)
    index = None if positive is None else codec.labels.index(positive)
    tasks = tasks_for(
        Task(problem.sources, problem.target_texts, codec, model, config, index), problem
    )
    labelled = pool([source for task in tasks for source in task.sources])
    rankings: dict[str, Ranking] = {
        words: ranking(words, labelled) for words in config.masking.at_inference
    }
    return _Run(folder, cell, record.of_run(config), problem, positive, tasks, rankings)


def _finish(run: _Run, candidates: list[Classifier], shared: dict[str, Any]) -> None:
    config, problem = run.cell.config, run.problem
    progress, best, choice = config.train.progress, 0, {}
    on_target = [score(one, problem.target_test, run.positive, progress) for one in candidates]
    if config.data.best_source:
        f1s = [scored.scores["f1"] for scored in on_target if scored.scores]
        best = f1s.index(max(f1s))
        names = [source.name for source in problem.sources]
        choice = {"best_source": names[best], "target_f1s": dict(zip(names, f1s, strict=True))}
        problem = dataclasses.replace(problem, source_tests=(problem.source_tests[best],))
    classifier, target = candidates[best], on_target[best]
    source = score(classifier, problem.source_test, run.positive, progress)
    masked = masked_scores(classifier, problem, run.rankings, run.positive, config)

    stages = [stage for _, done in sorted(run.finished.items()) for stage in done.stages]
    parts = "seconds", "compile_seconds", "output_seconds"
    classifier.metrics = {
        "method": config.method,
        "seed": config.seed,
        "swept": run.cell.swept,
        "upper_bound": config.data.best_source or config.method in UPPER_BOUNDS,
        **{side: s.scores for side, s in (("source", source), ("target", target)) if s.scores},
        **choice,
        **({"masked": masked} if masked else {}),
        **run.finished[best].trained.details,
        **shared,
        "seconds": sum(stage[part] for stage in stages for part in parts),
        "stages": stages,
    }
    path = run.folder / run_files.PREDICTIONS
    write_whole(path, encoder_for(path)(target.table))
    write_trained(run.folder, classifier)
    if config.report.embedding_map:
        write_whole(
            run.folder / run_files.EMBEDDING_MAP, embedding_map(classifier, problem, config)
        )


def _truncated_shares(problem: Problem, codec: Codec) -> dict[str, float]:
    shares = {}
    for side, texts in (("source", pool(problem.sources).texts), ("target", problem.target_texts)):
        shares[side] = share = codec.inputs(texts).truncated / len(texts)
        if share:
            message = "%.1f%% of the %s texts are shortened to fit data.max_length=%d."
            logger.info(message, 100 * share, side, codec.max_length)
    return shares
