"""What a config would train, and at what cost, found with no weights."""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxuda.config.freeze import flatten
from jaxuda.config.options import check_options
from jaxuda.config.schema import Config, ModelConfig
from jaxuda.config.sweep import Run, runs_of
from jaxuda.data.domains import Text, joined
from jaxuda.errors import UsageError, unknown
from jaxuda.methods.made_up import made_up_result
from jaxuda.models.backbone import PRESETS, Backbone, abstract_backbone, preset_backbone
from jaxuda.models.pretrained.hub import find_pretrained
from jaxuda.runs import folders
from jaxuda.runs.inputs import Inputs
from jaxuda.runs.plan import Group, plan_groups
from jaxuda.runs.resolve import Experiment
from jaxuda.runs.start_from import earlier_stages
from jaxuda.runs.sweep_report import check_baseline
from jaxuda.system import run_files
from jaxuda.training.costs import FlopCounter
from jaxuda.training.engine import stored_fingerprints
from jaxuda.training.results import Results
from jaxuda.training.rounds import Finished
from jaxuda.training.stage import Result, Stage

logger = logging.getLogger(__name__)


class DryRunGroup(NamedTuple):
    """The work of the runs that train one backbone."""

    backbone: Backbone  # With no weights.
    rounds: list[list[Stage]]  # The new stages of each.
    needed_by: dict[str, list[Run]]  # The runs that ask for each stage, by its fingerprint.

    @property
    def stages(self) -> list[Stage]:
        return [stage for stages in self.rounds for stage in stages]

    def backbone_of(self, stage: Stage) -> Backbone:
        return stage.backbone or self.backbone


class StageCost(NamedTuple):
    name: str
    steps: int
    learning_rate: float
    flops: float
    asked: int  # How many times the runs ask for it.
    ended: bool


class DryRun(NamedTuple):
    keys: list[tuple[str, Any, str]]  # Those not at their defaults, with their values and origins.
    runs: list[tuple[Run, bool]]  # Each, and whether it has finished.
    stages: list[StageCost]  # The distinct ones.


def dry_run(experiment: Experiment) -> DryRun:
    """It reads the folder to tell what is done, and writes nothing."""
    config, workdir, inputs, _, origins = experiment
    check_baseline(config)
    groups = plan_dry_run(config, "cpu", inputs, workdir)
    records = {workdir: run_files.Record(config, "", "", {})}
    for backbone, _, needed_by in groups:
        for run in itertools.chain(*needed_by.values()):
            problem = inputs.problem(run.config)
            records[run.folder] = folders.record_of(run.config, problem, backbone)
    folders.check_folders(workdir, records)
    runs, count_flops, costs = runs_of(config, workdir), FlopCounter(), []
    trained = {run.folder for run in runs if folders.is_trained(run)}
    for group in groups:
        ended = Results(workdir / run_files.STAGES).summaries(list(group.needed_by))
        if earlier := earlier_stages(config):
            ended |= Results(earlier).summaries(list(group.needed_by))
        for stage in group.stages:
            theirs, schedule = group.needed_by[stage.fingerprint], stage.schedule
            done = stage.fingerprint in ended or any(run.folder in trained for run in theirs)
            costs.append(
                StageCost(
                    name=stage.name,
                    steps=schedule.steps,
                    learning_rate=schedule.learning_rate,
                    flops=count_flops(stage),
                    asked=len(theirs),
                    ended=done,
                )
            )
    defaults = flatten(Config())
    keys = [(k, x, origins[k]) for k, x in flatten(config).items() if x != defaults.get(k, ...)]
    states = [(run, folders.is_finished(run, inputs.problem(run.config))) for run in runs]
    return DryRun(keys, states, costs)


def plan_dry_run(
    config: Config,
    platform: str,
    inputs: Inputs | None = None,
    workdir: Path | None = None,
) -> list[DryRunGroup]:
    """A preset model needs no network. Of any other, the config and tokenizer are downloaded."""
    runs, inputs = runs_of(config, workdir or Path()), inputs or Inputs()
    pins = folders.read_pins(config, workdir) if workdir else folders.Pins()
    stored = set(stored_fingerprints(workdir, earlier_stages(config)) if workdir else ())
    check_options(config)
    texts = _every_text(runs, inputs)

    def find_backbone(options: ModelConfig) -> Backbone:
        revision, is_preset = pins.revision_for(options), options.name in PRESETS
        try:
            files = find_pretrained(options.name, revision, weights=False, download=not is_preset)
        except UsageError:
            if not is_preset:
                raise
            logger.info("%s is not downloaded, so the texts' lengths are estimated.", options.name)
            preset = preset_backbone(options, texts, platform)
            return dataclasses.replace(preset, revision=revision or preset.revision)
        return abstract_backbone(files, options, platform, pins.vocabulary_only)

    groups = plan_groups(runs, inputs, find_backbone, platform, dry_run=True)
    # What a method would say of made-up results means nothing.
    theirs = logging.getLogger("jaxuda.methods")
    level = theirs.level
    theirs.setLevel(logging.ERROR)
    try:
        return [_follow(group, stored) for group in groups]
    finally:
        theirs.setLevel(level)


def check_stage_name(groups: Sequence[DryRunGroup], part: str) -> None:
    names = dict.fromkeys(stage.name for group in groups for stage in group.stages)
    if not any(part in name for name in names):
        raise unknown("stage", part, names)


def _follow(group: Group, stored: Collection[str]) -> DryRunGroup:
    found = DryRunGroup(group.backbone, [], {})

    def pretend(stages: Sequence[Stage]) -> list[Result]:
        asked = [stage.on_backbone(group.backbone.revision, stored) for stage in stages]
        found.rounds.append([])
        for stage in asked:
            if stage.fingerprint not in found.needed_by:
                found.rounds[-1].append(stage)
                found.needed_by[stage.fingerprint] = []
        return [*map(made_up_result, asked)]

    for plan, finished in group.rounds.follow(pretend):
        assert isinstance(finished, Finished)
        for summary in finished.stages:
            found.needed_by[summary["fingerprint"]].append(group.owners[plan][0].run)
    return found


def _every_text(runs: Sequence[Run], inputs: Inputs) -> list[str]:
    texts, pools = [], dict[tuple[Text, ...], None]()
    for config in (run.config for run in runs):
        prompt, masking, problem = config.prompt, config.masking, inputs.problem(config)
        texts += [prompt.template, *prompt.label_words.values(), *problem.labels]
        texts += [masking.instruction, masking.blank, masking.separator]
        pools |= dict.fromkeys([problem.target_texts, *(one.texts for one in problem.sources)])
    return texts + [joined(text) for pool in pools for text in pool]
