"""Scores a trained run, and writes its files."""

import dataclasses
from collections.abc import Sequence

from jax.sharding import Mesh

from jaxuda import hosts, run_files
from jaxuda.classifier import Classifier, write_trained
from jaxuda.evaluation.predictions import encoder_for
from jaxuda.experiments.analyses import embedding_map, masked_scores
from jaxuda.experiments.planning import Planned
from jaxuda.experiments.scoring import score
from jaxuda.experiments.upper_bounds import is_upper_bound
from jaxuda.models.backbone import Backbone
from jaxuda.storage import write_whole
from jaxuda.training.rounds import Finished


def finish(
    run: Planned,
    done: Sequence[Finished],
    backbone: Backbone,
    mesh: Mesh,
    record: run_files.Record,
    truncated: dict[str, float],
) -> None:
    """`done` has an entry for each task."""
    codec, columns = run.tasks[0].codec, run.problem.columns
    candidates = [Classifier(backbone, codec, one.trained, mesh, record, columns) for one in done]
    folder, cell, config, problem = run.job.folder, run.job.cell, run.job.config, run.problem
    index = run.tasks[0].positive
    positive = None if index is None else codec.labels[index]
    progress, best, choice = config.train.progress, 0, {}
    on_target = [score(one, problem.target_test, positive, progress) for one in candidates]
    if config.data.best_source:
        f1s = [scored.scores["f1"] for scored in on_target if scored.scores]
        best = f1s.index(max(f1s))
        names = [source.name for source in problem.sources]
        choice = {"best_source": names[best], "target_f1s": dict(zip(names, f1s, strict=True))}
        problem = dataclasses.replace(problem, source_tests=(problem.source_tests[best],))
    classifier, target = candidates[best], on_target[best]
    source = score(classifier, problem.source_test, positive, progress)
    masked = masked_scores(classifier, problem, run.rankings, positive, config)

    stages = [stage for one in done for stage in one.stages]
    parts = "seconds", "compile_seconds", "output_seconds"
    classifier.metrics = {
        "method": config.method,
        "variant": cell.variant,
        "pair": cell.pair,
        "seed": config.seed,
        "swept": cell.swept,
        "upper_bound": is_upper_bound(config),
        **{side: s.scores for side, s in (("source", source), ("target", target)) if s.scores},
        **choice,
        **({"masked": masked} if masked else {}),
        **done[best].trained.details,
        "truncated_share": truncated,
        "devices": {"kind": mesh.devices.flat[0].device_kind, "count": mesh.size},
        "seconds": sum(stage[part] for stage in stages for part in parts),
        "stages": stages,
    }
    path = folder / run_files.PREDICTIONS
    hosts.on_first(write_whole, path, encoder_for(path)(target.table))
    hosts.on_first(lambda: (folder / run_files.FAILURE).unlink(missing_ok=True))
    write_trained(folder, classifier)
    if config.report.embedding_map:
        picture = embedding_map(classifier, problem, config)
        hosts.on_first(write_whole, folder / run_files.EMBEDDING_MAP, picture)
