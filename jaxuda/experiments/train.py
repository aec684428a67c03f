"""Trains the unfinished runs of a folder, one backbone after another."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from jax.sharding import Mesh

from jaxuda import hosts, run_files
from jaxuda.classifier import load_onto
from jaxuda.config.schema import Config
from jaxuda.data.domains import pool
from jaxuda.data.prompts import Prompt
from jaxuda.data.texts import Text
from jaxuda.errors import DivergedError
from jaxuda.experiments.finishing import finish
from jaxuda.experiments.jobs import Job
from jaxuda.experiments.planning import Group, plan_groups
from jaxuda.models.assembly import Codec
from jaxuda.models.backbone import Backbone, outline
from jaxuda.models.hub import Pretrained
from jaxuda.run_files import Record
from jaxuda.storage import write_json
from jaxuda.training.engine import Engine
from jaxuda.training.mesh import job_mesh
from jaxuda.training.rounds import Finished

logger = logging.getLogger(__name__)


def train_jobs(
    workdir: Path,
    config: Config,
    jobs: Sequence[Job],
    models: Mapping[Path, Pretrained],
    records: Mapping[Path, Record],
) -> list[str]:
    """Gives the cause of each run that failed. Both mappings are by folder."""
    mesh = job_mesh(config.mesh)
    device = mesh.devices.flat[0]
    groups = plan_groups(jobs, lambda j: outline(models[j.folder], j.config.model), device.platform)
    failures = []
    for group in groups:
        backbone = load_onto(mesh, group.backbone, models[group.owners[0][0].job.folder])
        if group is groups[0]:  # Until now, a mistake has left the folder unclaimed.
            for folder in dict.fromkeys([workdir, *(job.folder for job in jobs)]):
                hosts.on_first(run_files.write_record, folder, records[folder])
        where = f"{mesh.size} x {device.device_kind}, in {workdir}"
        logger.info("Training %s on %s", backbone.name, where)
        engine = Engine(workdir, backbone, config.mesh, config.train)
        failures += _train_group(group, backbone, engine, mesh, records)
        del backbone, engine  # Before the next one's weights are loaded.
    return failures


def _train_group(
    group: Group, backbone: Backbone, engine: Engine, mesh: Mesh, records: Mapping[Path, Record]
) -> list[str]:
    truncated = _describe(group)
    finished: dict[Path, dict[int, Finished]] = defaultdict(dict)
    failures: dict[Path, str] = {}
    for plan, outcome in group.rounds.follow(engine.run):
        run, index = group.owners[plan]
        folder = run.job.folder
        if isinstance(outcome, DivergedError):
            failures[folder] = str(outcome)
            hosts.on_first(write_json, folder / run_files.FAILURE, {"cause": str(outcome)})
            continue
        finished[folder][index] = outcome
        if len(finished[folder]) == len(run.tasks):
            done = [finished[folder].pop(index) for index in range(len(run.tasks))]
            finish(run, done, backbone, mesh, records[folder], truncated[folder])
    return list(failures.values())


def _describe(group: Group) -> dict[Path, dict[str, float]]:
    """Logs what the runs are given, each fact once. Returns their shares of shortened texts."""
    say = functools.cache(logger.info)

    @functools.cache
    def share(codec: Codec, texts: tuple[Text, ...]) -> float:
        return codec.inputs(texts).truncated / len(texts)

    shares = {}
    for run, _ in group.owners:
        codec, problem = run.tasks[0].codec, run.job.problem
        source = pool(problem.sources)
        say("Source rows by label in %s: %s", source.name, str(dict(Counter(source.labels))))
        if isinstance(codec, Prompt):
            say("Prompt: %r, answered with %s", codec.template, str([*codec.label_words.values()]))
        own = {"source": share(codec, source.texts), "target": share(codec, problem.target_texts)}
        for name, part in zip((source.name, problem.target_test.name), own.values(), strict=True):
            if part:
                message = "%.1f%% of the texts of %s are shortened to fit data.max_length=%d."
                say(message, 100 * part, name, codec.max_length)
        shares[run.job.folder] = own
    return shares
