"""Runs, resumes or just reads back the experiment of a config."""

import logging
from pathlib import Path
from typing import Any

from jaxuda import run_files
from jaxuda.config.schema import Config
from jaxuda.data.problem import Problem
from jaxuda.experiments.guard import check_free_for, locked
from jaxuda.experiments.sweep import cells
from jaxuda.models.hub import find_pretrained
from jaxuda.run_files import Record
from jaxuda.storage import read_json

logger = logging.getLogger(__name__)


def run_experiment(config: Config, problem: Problem, workdir: Path) -> list[dict[str, Any]]:
    """The metrics of each run, once all have finished."""
    with locked(workdir):
        pretrained = find_pretrained(config.model.name, _revision(config, workdir))
        record = Record(config, pretrained.name, pretrained.revision, problem.checksums())
        runs = {workdir / name: cell for name, cell in cells(config).items()}
        for folder, its_config in (
            {workdir: config} | {f: c.config for f, c in runs.items()}
        ).items():
            check_free_for(folder, record.of_run(its_config))

        if waiting := {f: cell for f, cell in runs.items() if not _is_whole(f, cell.config)}:
            # Imported late, so that a finished folder answers without loading JAX.
            from jaxuda.experiments.train import train_cells

            train_cells(workdir, record, waiting, problem, pretrained)
        else:
            logger.info("%s has already finished.", workdir)
        return [read_json(folder / run_files.METRICS) for folder in runs]


def _is_whole(folder: Path, config: Config) -> bool:
    """A result that was deleted or is newly asked for is written from the finished stages."""
    names = [run_files.METRICS, run_files.PREDICTIONS, run_files.MODEL]
    if config.report.embedding_map:
        names.append(run_files.EMBEDDING_MAP)
    if not all((folder / name).exists() for name in names):
        return False
    masked = read_json(folder / run_files.METRICS).get("masked", {})
    return set(config.masking.at_inference) <= set(masked)


def _revision(config: Config, workdir: Path) -> str:
    """A resumed run keeps its revision, though the Hub's main branch may have moved on."""
    if config.model.revision or not (workdir / run_files.CONFIG).exists():
        return config.model.revision
    before = run_files.read_record(workdir)
    return before.model_revision if before.model_name == config.model.name else ""
