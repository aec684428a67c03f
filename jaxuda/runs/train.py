"""Trains the unfinished runs of a folder, one backbone after another."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jax.sharding import Mesh

from jaxuda.config.schema import ModelConfig
from jaxuda.config.sweep import Run
from jaxuda.data.survey import survey
from jaxuda.errors import DivergedError
from jaxuda.models.assembly import describe_classifier
from jaxuda.models.backbone import Backbone, abstract_backbone
from jaxuda.runs.defaults.duration import log_expected_time
from jaxuda.runs.devices import check_not_on_cpu_by_accident, warn_of_slow_dtype
from jaxuda.runs.folders import Pins
from jaxuda.runs.inputs import Inputs
from jaxuda.runs.plan import Group, plan_groups
from jaxuda.runs.score import complete, finish
from jaxuda.runs.start_from import earlier_stages
from jaxuda.system import hosts, run_files
from jaxuda.system.run_files import Record
from jaxuda.system.storage import write_json
from jaxuda.training.engine import Engine
from jaxuda.training.rounds import Finished
from jaxuda.training.sentinels import emits_sentinels
from jaxuda.training.sharding import job_mesh

logger = logging.getLogger(__name__)


def train_runs(
    workdir: Path, runs: Sequence[Run], inputs: Inputs, records: Mapping[Path, Record]
) -> list[str]:
    """Gives the cause of each run that failed. `records` has what each folder is to hold."""
    config = records[workdir].config
    check_not_on_cpu_by_accident()
    mesh = job_mesh(config.mesh)
    device = mesh.devices.flat[0]
    warn_of_slow_dtype(config, workdir, device)

    revisions = {run.config.model.name: records[run.folder].model_revision for run in runs}
    pins = Pins(revisions, records[workdir].vocabulary_only)

    def find_backbone(options: ModelConfig) -> Backbone:
        files = inputs.backbones.find(options.name, pins.revision_for(options))
        return abstract_backbone(files, options, device.platform, pins.vocabulary_only)

    def with_weights(backbone: Backbone) -> Backbone:
        """No caller may keep it, or two backbones would be in memory."""
        files = inputs.backbones.find(backbone.name, backbone.revision)
        return inputs.backbones.load(backbone, files, mesh)

    def emits(backbone: Backbone) -> bool:
        return emits_sentinels(with_weights(backbone), mesh)

    groups = plan_groups(runs, inputs, find_backbone, device.platform, emits_sentinels=emits)
    with_weights(groups[0].backbone)  # Until now, a mistake has left the folder unclaimed.
    for folder in dict.fromkeys([workdir, *(run.folder for run in runs)]):
        hosts.on_first(run_files.write_record, folder, records[folder])
    failures = []
    for group in groups:
        for planned in group.trained:
            complete(planned, with_weights(group.backbone), mesh, records[planned.run.folder])
        if group.owners:
            where = f"{mesh.size} x {device.device_kind}, in {workdir}"
            logger.info("Training %s on %s", group.backbone.name, where)
            log_expected_time([planned for planned, task in group.owners if not task], mesh)
            surveys = _survey(group, inputs)
            failures += _train_group(workdir, group, surveys, with_weights, mesh, records)
    return failures


def _train_group(
    workdir: Path,
    group: Group,
    surveys: Mapping[Path, dict[str, Any]],
    with_weights: Callable[[Backbone], Backbone],
    mesh: Mesh,
    records: Mapping[Path, Record],
) -> list[str]:
    config = records[workdir].config
    backbone, earlier = group.backbone, earlier_stages(config)
    engine = Engine(workdir, backbone, config.mesh, config.train, earlier, with_weights)
    finished: dict[Path, dict[int, Finished]] = defaultdict(dict)
    failures: dict[Path, str] = {}
    for plan, outcome in group.rounds.follow(engine.run):
        planned, index = group.owners[plan]
        folder = planned.run.folder
        if isinstance(outcome, DivergedError):
            failures[folder] = str(outcome)
            hosts.on_first(write_json, folder / run_files.FAILURE, {"cause": str(outcome)})
            continue
        finished[folder][index] = outcome
        if len(finished[folder]) == len(planned.tasks):
            done = [finished[folder].pop(index) for index in range(len(planned.tasks))]
            finish(planned, done, with_weights(backbone), mesh, records[folder], surveys[folder])
    return list(failures.values())


def _survey(group: Group, inputs: Inputs) -> dict[Path, dict[str, Any]]:
    """What `check` finds in each run's data. It logs each fact once."""
    say = functools.cache(logger.log)
    known: dict[object, dict[str, Any]] = {}
    surveys = {}
    for planned, _ in group.owners:
        codec, problem = planned.tasks[0].codec, inputs.problem(planned.run.config)
        key = id(problem), codec
        if key not in known:
            known[key] = found = survey(problem, codec)
            for one in found["sources"]:
                say(logging.INFO, "Rows by label in %s: %s", one["name"], str(one["labels"]))
            for warning in found["warnings"]:
                say(logging.WARNING, "%s", warning)
        for note in describe_classifier(group.backbone, planned.tasks[0].model, codec):
            say(logging.INFO, "%s", note)
        for warning in group.backbone.warnings:
            say(logging.WARNING, "%s", warning)
        surveys[planned.run.folder] = known[key]
    return surveys
