"""Trains the unfinished runs of a folder, scores them and writes their files."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxuda import run_files
from jaxuda.classifier import Classifier, prepare_backbone, write_trained
from jaxuda.config.schema import Config
from jaxuda.data.domains import pool
from jaxuda.data.problem import Problem
from jaxuda.data.prompts import Prompt
from jaxuda.errors import DivergedError, unknown
from jaxuda.evaluation.metrics import classification_scores
from jaxuda.evaluation.predictions import encoder_for, predictions_table
from jaxuda.methods import METHODS
from jaxuda.methods.task import Task
from jaxuda.models.hub import Pretrained
from jaxuda.storage import write_whole
from jaxuda.training.engine import Engine

logger = logging.getLogger(__name__)


def train_cells(
    workdir: Path,
    record: run_files.Record,
    cells: Mapping[Path, Config],
    problem: Problem,
    pretrained: Pretrained,
) -> None:
    config = record.config
    for cell in cells.values():
        if cell.method not in METHODS:
            raise unknown("method", cell.method, METHODS)
    backbone, mesh = prepare_backbone(pretrained, config)
    template, words = config.prompt.template, config.prompt.label_words
    prompt = Prompt(backbone.tokenizer, problem.labels, template, words, config.data.max_length)
    engine = Engine(workdir, backbone, config.mesh, config.train)
    plans = [
        METHODS[cell.method](
            Task(problem.sources, problem.target_texts, prompt, backbone.model, cell)
        )
        for cell in cells.values()
    ]
    # This builds the first stages. Until it has passed, a mistake leaves the folder unclaimed.
    outcomes = engine.follow(plans)
    run_files.write_record(workdir, record)

    device = mesh.devices.flat[0].device_kind
    logger.info("Training %s on %d x %s, in %s", backbone.name, mesh.size, device, workdir)
    logger.info("Prompt: %r, answered with %s", prompt.template, list(prompt.label_words.values()))
    truncated = _truncated_shares(problem, prompt)

    failures = []
    for index, outcome in outcomes:
        if isinstance(outcome, DivergedError):
            failures.append(str(outcome))
            continue
        folder, cell = list(cells.items())[index]
        cell_record = record._replace(config=cell)
        classifier = Classifier(backbone, prompt, outcome.result.params, mesh, cell_record)
        run_files.write_record(folder, cell_record)
        classifier.metrics = {
            "method": cell.method,
            "seed": cell.seed,
            **_score(classifier, problem, folder, config.train.progress),
            "truncated_share": truncated,
            "seconds": sum(s["seconds"] + s["compile_seconds"] for s in outcome.stages),
            "devices": {"kind": device, "count": mesh.size},
            "stages": outcome.stages,
        }
        write_trained(folder, classifier)
    if failures:
        raise DivergedError("\n".join(dict.fromkeys(failures)))


def _score(
    classifier: Classifier, problem: Problem, folder: Path, progress: bool
) -> dict[str, Any]:
    """Writes the target's predictions, and gives the scores of each side that has labels."""
    scores = {}
    for side, domain in (("source", problem.source_test), ("target", problem.target_test)):
        probabilities = classifier.predict_proba(domain.texts, progress=progress)
        table = predictions_table(probabilities, classifier.labels)
        if side == "target":
            path = folder / run_files.PREDICTIONS
            write_whole(path, encoder_for(path)(table))
        if found := classification_scores(domain.labels, list(table["label"]), classifier.labels):
            scores[side] = {"name": domain.name} | found
    return scores


def _truncated_shares(problem: Problem, prompt: Prompt) -> dict[str, float]:
    shares = {}
    for side, texts in (("source", pool(problem.sources).texts), ("target", problem.target_texts)):
        shares[side] = share = prompt.inputs(texts).truncated / len(texts)
        if share:
            message = "%.1f%% of the %s texts are shortened to fit data.max_length=%d."
            logger.info(message, 100 * share, side, prompt.max_length)
    return shares
