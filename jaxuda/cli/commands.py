"""What each command does with its flags."""

import dataclasses
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxuda import api, hosts, run_files
from jaxuda.cli import forecasts
from jaxuda.cli.speeds import speeds_text
from jaxuda.cli.summary import summary
from jaxuda.config.checking import freeze, override
from jaxuda.config.files import get_config
from jaxuda.config.presets import with_presets
from jaxuda.config.templates import COLUMN_KEYS
from jaxuda.errors import UsageError
from jaxuda.evaluation.predictions import encoder_for, predictions_table
from jaxuda.experiments.reporting import read_board, write_report
from jaxuda.reports.markup import as_markdown
from jaxuda.reports.tables import sheets
from jaxuda.storage import as_folder, write_whole
from jaxuda.training.topology import describe_topology

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:
    workdir = as_folder(flags.workdir or Path("runs", Path(flags.config).stem))
    _train(override(get_config(flags.config), flags.changes), workdir, flags.dry_run)


def adapt(flags: Namespace) -> None:
    named = {
        "data.source": flags.source,
        "data.target": flags.target,
        "method": flags.method,
        "model.name": flags.model,
        "train.steps": flags.steps,
        "seed": flags.seed,
    }
    _train(with_presets(_with_flags(named, flags)), as_folder(flags.workdir), flags.dry_run)


def _with_flags(named: dict[str, Any], flags: Namespace) -> dict[str, Any]:
    """The keys that have flags of their own, and those of --config.KEY."""
    given = {key: value for key, value in named.items() if value is not None}
    if twice := sorted(given.keys() & flags.changes.keys()):
        raise UsageError(f"{twice[0]} is given twice: by its own flag and by --config.{twice[0]}.")
    return given | flags.changes


def _train(config: dict[str, Any], workdir: Path, dry_run: bool) -> None:
    frozen = freeze(config)
    if dry_run:
        from jaxuda.experiments import forecast

        print(forecasts.dry_run_text(forecast.dry_run(frozen, workdir)))
        return
    runs = api.run(config, workdir)
    if not hosts.is_first():
        return
    if max(len(frozen.sweep.pairs), len(frozen.sweep.seeds)) > 1:
        print(as_markdown(sheets(read_board(workdir))), end="")
    else:
        print(summary(runs))
    logger.info("The predictions, metrics and trained model are in %s", workdir)
    if frozen.is_sweep:
        logger.info("The tables and plots are in %s", workdir / run_files.REPORT)


def report(flags: Namespace) -> None:
    changes = _with_flags({"report.baseline": flags.baseline, "report.metric": flags.metric}, flags)
    if others := sorted(changes.keys() - {"report.baseline", "report.metric"}):
        raise UsageError(f"report cannot change {others[0]}: only --baseline and --metric.")
    workdir = as_folder(flags.workdir)
    print(as_markdown(sheets(write_report(workdir, changes))), end="")
    logger.info("The tables and plots are in %s", workdir / run_files.REPORT)


def compile_(flags: Namespace) -> int:
    config = freeze(override(get_config(flags.config), flags.changes))
    topology = describe_topology(flags.topology)
    from jaxuda.experiments.forecast import compile_steps

    steps = list(compile_steps(config, topology, flags.stage))
    print((forecasts.steps_json if flags.json else forecasts.steps_text)(steps, topology))
    return 0 if all(step.fits for step in steps) else 1


def bench(flags: Namespace) -> None:
    config = freeze(override(get_config(flags.config), flags.changes))
    from jaxuda.experiments.bench import Trial, bench

    trial = Trial(**{field.name: getattr(flags, field.name) for field in dataclasses.fields(Trial)})
    records = list(bench(config, trial))
    if hosts.is_first():
        print(json.dumps(records, indent=2) if flags.json else speeds_text(records))


def predict(flags: Namespace) -> None:
    columns = {key: flags.changes.pop(key) for key in COLUMN_KEYS if key in flags.changes}
    if flags.changes:
        raise UsageError(
            f"predict cannot change {next(iter(flags.changes))}: only {' and '.join(COLUMN_KEYS)}."
        )
    if not flags.input.is_file():
        raise UsageError(f"{flags.input} does not exist, or is no file.")
    output: Path | None = flags.output
    if output and output.exists() and output.samefile(flags.input):
        raise UsageError(f"--output would overwrite the input, {flags.input}. Name another file.")
    encode = encoder_for(output or Path("standard-output.csv"))

    from jaxuda.classifier import read_classifier  # Late: a finished `adapt` needs no JAX.

    classifier = read_classifier(as_folder(flags.workdir), flags.model, columns)
    probabilities = classifier.predict_proba(flags.input, progress=True)
    content = encode(predictions_table(probabilities, classifier.labels))
    if output:
        write_whole(output, content)
    else:
        sys.stdout.buffer.write(content)


# Each may return an exit status.
COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "run": run,
    "adapt": adapt,
    "predict": predict,
    "report": report,
    "compile": compile_,
    "bench": bench,
}
