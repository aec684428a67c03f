"""The commands' flags. Imports nothing heavy."""

import argparse
import contextlib
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jaxuda.errors import UsageError
from jaxuda.system.storage import on_disk
from jaxuda.version import __version__

_ON_A_CONFIG = ("bench", "compile")
_KEY = "--config."
_KEYS_HELP = "--config.KEY=VALUE sets any config key, as in --config.train.batch_size=16."
_JSON_HELP = "print JSON in place of text"
_DRY_RUN_HELP = "give the runs, their stages, their FLOPs and their disk, and train nothing"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with the command's name in `command` and the config keys in `changes`."""
    plain, changes = [], {}
    words = iter(argv)
    for word in words:
        if not word.startswith(_KEY):
            plain.append(word)
            continue
        key, equals, value = word.removeprefix(_KEY).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise UsageError(f"{word} needs a value, as in {word}=VALUE.")
        changes[key] = value

    parser = _parser()
    flags = parser.parse_args(plain)
    if flags.command is None and flags.config is None:
        parser.error("give --config FILE or a command. To see it work: --config quickstart")
    if flags.command not in (None, *_ON_A_CONFIG) and flags.config is not None:
        parser.error(f"{flags.command} takes no --config FILE")
    if flags.command not in (None, "adapt") and flags.dry_run:
        parser.error(f"{flags.command} takes no --dry_run")
    if flags.command in (None, "adapt") and (flags.json or flags.topology) and not flags.dry_run:
        parser.error("--json and --topology go with --dry_run")
    flags.command, flags.changes = flags.command or "run", changes
    return flags


def _path(text: str) -> Path:
    try:
        return on_disk(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(error) from None


def _count(text: str, most: float = math.inf) -> int:
    with contextlib.suppress(ValueError, OverflowError):
        if 1 <= (count := int(float(text))) <= most:
            return count
    span = "of 1 or more" if most == math.inf else f"from 1 to {most:,}"
    raise argparse.ArgumentTypeError(f"expected a number {span}, not {text!r}")


_runs, _steps = partial(_count, most=10_000), partial(_count, most=10_000_000)


def _counts(text: str) -> list[int]:
    return [_runs(part) for part in text.split(",")]


def _flag(parser: Any, usage: str, purpose: str, **options: Any) -> None:
    """`usage` is "--name VALUE", or "--name" for a switch."""
    name, _, value = usage.partition(" ")
    options |= {"metavar": value} if value else {"action": "store_true"}
    parser.add_argument(name, help=purpose, **options)


def _dry_run_flags(parser: argparse.ArgumentParser, **options: Any) -> None:
    _flag(parser, "--dry_run", _DRY_RUN_HELP, **options)
    _flag(parser, "--json", f"with --dry_run, {_JSON_HELP}", **options)
    hours = "with --dry_run, estimate the hours on such chips, as in h100:8 or v5e:4x4"
    _flag(parser, "--topology NAME", hours, **options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Trains a text classifier for a domain that has no labels.",
        epilog=_KEYS_HELP,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"jaxuda {__version__}")
    _flag(parser, "--config FILE", "run a config file, or a shipped one such as quickstart")
    _flag(parser, "--workdir DIR", "its run folder (default: runs/CONFIG_NAME)")
    _dry_run_flags(parser)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        if name not in (*_ON_A_CONFIG, "check", "report"):
            _flag(added, "--workdir DIR", "the run folder", required=True)
        return added

    def on_files(name: str, purpose: str) -> argparse.ArgumentParser:
        added, required = command(name, purpose, _KEYS_HELP), name == "check"
        sources = "labelled texts; may be repeated"
        _flag(added, "--source FILE", sources, action="append", required=required)
        _flag(added, "--target FILE", "unlabelled texts", required=required)
        labels = "a filled sheet, a table or an audited run, to train on; may be repeated"
        _flag(added, "--target_labels FILE", labels, action="append")
        methods = "auto (the default), source_only, feuda, cepc, mmd, ..., or FILE.py"
        _flag(added, "--method NAME", methods)
        _flag(added, "--model NAME_OR_FOLDER", "a pretrained model, such as a BERT, T5 or Llama")
        return added

    check = on_files("check", "see how your files are read, and what is odd in them")
    _flag(check, "--json", _JSON_HELP)

    adapt = on_files("adapt", "train on your own files: CSV, xlsx, JSON, Parquet and more")
    _flag(adapt, "--steps N", "the steps of each stage", type=int)
    _flag(adapt, "--seed N", "for batches, masks and dropout", type=int)
    _flag(
        adapt, "--start_from DIR", "a finished run, whose files, keys, labels and work are taken up"
    )
    _dry_run_flags(adapt, default=argparse.SUPPRESS)

    predict = command("predict", "label a file with a finished run")
    _flag(predict, "--input FILE", "the texts", required=True)
    _flag(predict, "--output FILE", "default: CSV on standard output", type=_path)
    _flag(predict, "--threshold P", "give no label that is less likely than this", type=float)
    _flag(predict, "--keep COLUMNS", "input columns to copy, as in id,date, or all", default="")

    audit = command("audit", "measure a run on target rows that you label, or draw rows to label")
    step = audit.add_mutually_exclusive_group()
    _flag(step, "--output FILE", "write a sheet to label: .xlsx or .csv", type=_path)
    _flag(step, "--labels FILE", "add a filled sheet, or any table of texts and labels")
    _flag(audit, "--rows N", "of the sheet (default: 200)", type=_count, default=200)
    _flag(audit, "--seed N", "of the sheet's random sample", type=int, default=0)
    _flag(audit, "--input FILE", "the target's file, if it has moved")
    _flag(audit, "--compare DIR", "a second run, to measure on the same rows")
    _flag(audit, "--json", _JSON_HELP)

    export = command("export", "write a finished run for transformers, peft or ONNX Runtime")
    _flag(export, "--output DIR", "a new folder", type=_path, required=True)
    formats = {"choices": ("pytorch", "onnx"), "default": "pytorch"}
    _flag(export, "--format NAME", "pytorch (the default) or onnx", **formats)
    _flag(export, "--int8", "quantise the ONNX model")
    _flag(export, "--skip_check", "do not run the export, which a large model needs memory for")
    for loading in (predict, export):
        _flag(loading, "--model FOLDER", "where the backbone is, if it moved")

    report = command("report", "write a sweep's tables and plots, finished or not")
    several = {"action": "extend", "nargs": "+", "required": True}
    _flag(report, "--workdir DIR", "one run folder, or several to report together", **several)
    _flag(report, "--select", "choose each method's settings, by source score and by target score")
    _flag(report, "--output DIR", "default: the folder's report/, or jaxuda-report", type=_path)
    _flag(report, "--baseline NAME", "the method to compare with (default: source_only)")
    _flag(report, "--metric NAME", "accuracy, f1 or macro_f1")

    def sizing(name: str, purpose: str) -> argparse.ArgumentParser:
        added = command(name, purpose, _KEYS_HELP)
        _flag(added, "--config FILE", "a file or a shipped name", required=True)
        _flag(added, "--stage NAME", "only stages named like this", default="")
        _flag(added, "--json", _JSON_HELP)
        return added

    build = sizing("compile", "see what a config's steps cost on GPUs or TPUs, with neither")
    _flag(build, "--topology NAME", "as in h100:1, h100:8, a100:1 or v5e:4x4", required=True)
    _flag(build, "--runs N", "stack so many of each stage", type=_runs)
    _flag(build, "--dump DIR", "write each program's text there", type=_path)

    bench = sizing("bench", "measure the speed of a config's train steps")
    _flag(bench, "--steps N", "how many to time", type=_steps)
    _flag(bench, "--runs N,N", "stacked runs to try", type=_counts, default=[1])
    _flag(bench, "--devices N,N", "counts to try", type=_counts, default=[])
    _flag(bench, "--random_weights", "even if the real ones are here")
    _flag(bench, "--peak_flops X", "of one device, as in 989e12", type=_count)
    _flag(bench, "--trace DIR", "write a profiler trace there", type=_path)
    return parser
