"""What each command does with its flags."""

import logging
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxuda import api
from jaxuda.cli.summary import summary
from jaxuda.config.checking import override
from jaxuda.config.files import get_config
from jaxuda.config.presets import with_presets
from jaxuda.config.templates import COLUMN_KEYS
from jaxuda.errors import UsageError
from jaxuda.evaluation.predictions import encoder_for, predictions_table
from jaxuda.storage import write_whole

logger = logging.getLogger(__name__)


def run(flags: Namespace) -> None:
    workdir = flags.workdir or Path("runs", Path(flags.config).stem)
    _train(override(get_config(flags.config), flags.changes), workdir)


def adapt(flags: Namespace) -> None:
    named = {
        "data.source": flags.source,
        "data.target": flags.target,
        "method": flags.method,
        "model.name": flags.model,
        "train.steps": flags.steps,
        "seed": flags.seed,
    }
    given = {key: value for key, value in named.items() if value is not None}
    if twice := sorted(given.keys() & flags.changes.keys()):
        raise UsageError(f"{twice[0]} is given twice: by its own flag and by --config.{twice[0]}.")
    _train(with_presets(given | flags.changes), flags.workdir)


def _train(config: dict[str, Any], workdir: Path) -> None:
    print(summary(api.run(config, workdir)))
    logger.info("The predictions, metrics and trained model are in %s", workdir)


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

    classifier = read_classifier(flags.workdir, flags.model, columns)
    probabilities = classifier.predict_proba(flags.input, progress=True)
    content = encode(predictions_table(probabilities, classifier.labels))
    if output:
        write_whole(output, content)
    else:
        sys.stdout.buffer.write(content)


COMMANDS: dict[str, Callable[[Namespace], None]] = {"run": run, "adapt": adapt, "predict": predict}
