"""The commands' flags. Imports nothing heavy."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from jaxuda import __version__
from jaxuda.errors import UsageError

_KEY = "--config."
_KEYS_HELP = "--config.KEY=VALUE sets any config key, as in --config.train.batch_size=16."
_DRY_RUN_HELP = "list the runs, their distinct stages and their FLOPs, and train nothing"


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
    if flags.command not in (None, "compile") and flags.config is not None:
        parser.error(f"{flags.command} takes no --config FILE")
    if flags.command not in (None, "adapt") and flags.dry_run:
        parser.error(f"{flags.command} takes no --dry_run")
    flags.command, flags.changes = flags.command or "run", changes
    return flags


def _path(text: str) -> Path:
    return Path(text).expanduser()  # A shell leaves --flag=~/file as it is.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Trains a text classifier for a domain that has no labels.",
        epilog=_KEYS_HELP,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"jaxuda {__version__}")
    parser.add_argument(
        "--config", metavar="FILE", help="run a config file, or a shipped one such as quickstart"
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="its run folder (default: runs/CONFIG_NAME)"
    )
    parser.add_argument("--dry_run", action="store_true", help=_DRY_RUN_HELP)
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False
        )
        if name != "compile":
            added.add_argument("--workdir", metavar="DIR", required=True, help="the run folder")
        return added

    adapt = command("adapt", "train on your own CSV, TSV, JSON Lines or Parquet files", _KEYS_HELP)
    adapt.add_argument(
        "--source",
        metavar="FILE",
        action="append",
        required=True,
        help="labelled texts, in the columns text and label; may be repeated",
    )
    adapt.add_argument(
        "--target", metavar="FILE", required=True, help="unlabelled texts, in the column text"
    )
    adapt.add_argument(
        "--method",
        metavar="NAME",
        help="feuda (the default), source_only, cepc, mmd, ..., or FILE.py",
    )
    adapt.add_argument("--model", metavar="NAME_OR_FOLDER", help="a pretrained T5, GPT-2 or BERT")
    adapt.add_argument("--steps", metavar="N", type=int, help="the steps of each stage")
    adapt.add_argument("--seed", metavar="N", type=int, help="for batches, masks and dropout")
    adapt.add_argument(
        "--dry_run", action="store_true", default=argparse.SUPPRESS, help=_DRY_RUN_HELP
    )

    predict = command("predict", "label a file with a finished run")
    predict.add_argument("--input", metavar="FILE", type=_path, required=True, help="the texts")
    predict.add_argument(
        "--output", metavar="FILE", type=_path, help="default: CSV on standard output"
    )
    predict.add_argument("--model", metavar="FOLDER", help="where the backbone is, if it has moved")

    report = command("report", "write a sweep's tables and plots, finished or not")
    report.add_argument(
        "--baseline", metavar="NAME", help="the method to compare with (default: source_only)"
    )
    report.add_argument("--metric", metavar="NAME", help="accuracy, f1 or macro_f1")

    build = command(
        "compile", "see if a config fits a TPU slice, with no TPU or weights", _KEYS_HELP
    )
    build.add_argument("--config", metavar="FILE", required=True, help="a file or a shipped name")
    build.add_argument(
        "--topology", metavar="NAME", required=True, help="as in v5e:4x4 or v4:2x2x4"
    )
    build.add_argument(
        "--stage", metavar="NAME", default="", help="only the stages whose names hold this"
    )
    build.add_argument("--json", action="store_true", help="print JSON in place of text")
    return parser
