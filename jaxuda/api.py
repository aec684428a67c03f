"""The Python functions. The commands go through the same `prepare`."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxuda.config.files import get_config, given_keys
from jaxuda.config.layers import Layer, override, resolve
from jaxuda.errors import UsageError
from jaxuda.runs.experiment import run_experiment
from jaxuda.runs.inputs import Inputs
from jaxuda.runs.resolve import Experiment, adapt_layers, resolve_experiment, user_layers
from jaxuda.system import hosts
from jaxuda.system.allocator import keeping_freed_memory
from jaxuda.system.storage import as_folder, on_disk
from jaxuda.training.backbones import Backbones

if TYPE_CHECKING:
    from jaxuda.trained.classifier import Classifier

PathLike = str | os.PathLike[str]


@keeping_freed_memory()
def adapt(
    source: Any,
    target: Any,
    *,
    workdir: PathLike | None = None,
    method: PathLike | None = None,
    model: PathLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: Any = None,
    target_labels: Any = None,
    start_from: PathLike | None = None,
) -> "Classifier":
    """Trains a classifier for the target's domain.

    Args:
        source: labelled texts. A path, a DataFrame, a Dataset, or a list of (text, label) pairs
            or of dicts. A list of any of those is several sources.
        target: unlabelled texts, in the same forms or as a list of strings. Any labels that it
            has only score the result.
        workdir: the run folder, which makes the call resumable. By default nothing is kept.
        method: a method's name, or a Python file that defines one. The default is `auto`, which
            also chooses the model, its teachers and the steps, unless they are given.
        model: `model.name`, a Hugging Face name or a folder.
        steps: `train.steps`, the steps of each stage.
        seed: the config key `seed`.
        config: any other keys, as in {"train.batch_size": 16}, or a ConfigDict.
        target_labels: some labelled target texts to train on: a filled audit sheet, or a table
            in any form that `source` takes. A list of those is several.
        start_from: a finished run's folder, whose keys, target labels and training are taken up.
    """
    sources = list(source) if _is_several(source) else [source]
    named: dict[str, Any] = {
        "method": method,
        "model.name": model,
        "train.steps": steps,
        "seed": seed,
    }
    labels = _label_tables(target_labels)
    named |= {"start_from": start_from, "data.target_labels": [*labels] or None}
    changes = {key: value for key, value in named.items() if value is not None} | {
        "data.benchmark": "",
        "data.source": [_name(one, f"source {n}") for n, one in enumerate(sources, start=1)],
        "data.target": _name(target, "target"),
    }
    given = user_layers({}, override(given_keys(config or {}), changes))
    asked = resolve(given).config
    if asked.is_sweep:
        raise UsageError("jaxuda.adapt returns one classifier. For a sweep, use jaxuda.run.")
    hosts.join(asked.mesh)
    if hosts.several() and not workdir:
        raise UsageError("Several processes need a workdir that all of them can reach.")
    inputs = Inputs([*sources, target], labels)
    with contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as folder:
        experiment = prepare(given, adapt_layers(given, config), folder, inputs)
        if experiment.config.is_sweep:
            raise UsageError(f"{folder} holds a sweep. Resume it with jaxuda.run.")
        run_experiment(experiment)
        return _load(folder, experiment.config.model.name, experiment.inputs.backbones)


@keeping_freed_memory()
def run(config: Any, workdir: PathLike) -> list[dict[str, Any]]:
    """Runs or resumes a config, and returns the metrics of each of its runs.

    Args:
        config: a config file, a shipped config's name, a ConfigDict or a dict.
        workdir: the run folder. A sweep has a run folder for each of its runs inside it.
    """
    settings = get_config(config) if isinstance(config, str | os.PathLike) else config
    return run_experiment(prepare(user_layers(settings, {}), [], workdir))


@keeping_freed_memory()
def load(workdir: PathLike, *, model: PathLike | None = None) -> "Classifier":
    """Opens a finished run folder. `model` says where a backbone's folder has moved to."""
    return _load(workdir, os.fspath(model) if model else None, Backbones())


def audit(
    workdir: PathLike,
    labels: Any = None,
    *,
    output: PathLike | None = None,
    rows: int = 200,
    seed: int = 0,
    target: Any = None,
    compare: PathLike | None = None,
) -> dict[str, Any]:
    """Writes a random sample of a run's target to label, or measures the run on a filled one.

    Args:
        workdir: a finished run's folder.
        labels: the filled sheet, as a path or a table. The result is what `audit --json` prints.
        output: in place of `labels`, a new .xlsx or .csv file to write. The result has its `rows`.
        rows: the size of the sample.
        seed: of the sample.
        target: the target's file if it has moved, or its table if it was in memory.
        compare: a second run on the same target, to measure on the same rows.
    """
    from jaxuda.runs.audit import score_sample, write_sample

    folder = as_folder(workdir)
    if (labels is None) == (output is None):
        raise UsageError("Give either output, to write a sample, or labels, to read one back.")
    if output is None:
        return score_sample(folder, labels, as_folder(compare) if compare else None)
    if compare:
        raise UsageError("compare goes with labels, once the sample has been labelled.")
    if rows < 1:
        raise UsageError(f"rows must be 1 or more, not {rows}.")
    target = os.fspath(target) if isinstance(target, os.PathLike) else target
    return {"rows": write_sample(folder, on_disk(output), rows, seed, target)}


def prepare(
    given: Sequence[Layer],
    defaults: Sequence[Layer],
    workdir: PathLike,
    inputs: Inputs | None = None,
    dry_run: bool = False,
) -> Experiment:
    """Joins the job's other processes, and resolves its config."""
    if not dry_run:
        hosts.join(resolve(given).config.mesh)
    return resolve_experiment(given, defaults, as_folder(workdir), inputs or Inputs(), not dry_run)


def _load(workdir: PathLike, model: str | None, backbones: Backbones) -> "Classifier":
    from jaxuda.trained.classifier import Classifier
    from jaxuda.trained.predictor import read_predictor

    return Classifier(read_predictor(as_folder(workdir), model, backbones))


def _name(table: Any, otherwise: str) -> str:
    return os.fspath(table) if isinstance(table, str | os.PathLike) else otherwise


def _label_tables(given: Any) -> dict[str, Any]:
    tables = [] if given is None else list(given) if _is_several(given) else [given]
    return {_name(one, f"target labels {n}"): one for n, one in enumerate(tables, start=1)}


def _is_several(source: Any) -> bool:
    """Tells a list of tables from a list of rows."""
    if not isinstance(source, list | tuple) or not source:
        return False
    first = source[0]
    if isinstance(first, str):
        if not (Path(first).suffix[1:].isalpha() or re.fullmatch(r"\S*[/#]\S+", first)):
            raise UsageError(f"Training needs labels: give (text, label) pairs, not {first!r}.")
        return True
    if isinstance(first, list | tuple | dict):
        cells = list(first.values() if isinstance(first, dict) else first)
        return bool(cells) and all(isinstance(cell, list | tuple | dict) for cell in cells)
    return True
