"""A user's folder as a benchmark: a file for each domain, or a folder of its splits."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from jaxuda.config.schema import DataConfig
from jaxuda.data.domains import Domain, pool
from jaxuda.data.files.formats import is_table
from jaxuda.data.files.tables import Table, read_options, read_table
from jaxuda.data.files.to_problem import check_classes, read_sources, read_target, read_test
from jaxuda.data.problem import Problem, hold_out
from jaxuda.errors import UsageError

TRAIN, TEST, UNLABELLED = "train", "test", "unlabelled"
_SPLIT = re.compile(r"(?:^|[\W_])(train|test|unlabel)(?:ing|l?ed)?$")
_LAYOUT = (
    "A benchmark's folder has a file for each domain, or a folder for each with train, test and "
    "unlabelled files, such as books/train.csv."
)


class FolderBenchmark:
    """It reads each file once, however many pairs of domains use it."""

    def __init__(self, folder: Path) -> None:
        self._files: dict[str, dict[str, Path]] = {}
        self._tables: dict[object, Table] = {}
        self._unused: list[str] = []
        for path in _entries(folder):
            name = path.name if path.is_dir() else path.stem
            if not (files := self._splits(path) if path.is_dir() else self._whole(path)):
                continue
            if name in self._files:
                raise UsageError(f"{folder} has the domain {name} twice. Keep one.")
            self._files[name] = files
        if len(self._files) < 2:
            raise UsageError(f"{folder} has fewer than two domains. {_LAYOUT}")
        self.domains = tuple(self._files)
        self.sources = tuple(name for name, files in self._files.items() if TRAIN in files)

    def _whole(self, path: Path) -> dict[str, Path]:
        if is_table(path) and path.stem.casefold() not in ("readme", "license", "licence"):
            return {TRAIN: path}
        self._unused.append(str(path))
        return {}

    def _splits(self, folder: Path) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for path in _entries(folder):
            if not (is_table(path) and (named := _SPLIT.search(path.stem.casefold()))):
                self._unused.append(str(path))
            elif (other := files.setdefault(named[1].replace("unlabel", UNLABELLED), path)) != path:
                raise UsageError(f"{other} and {path} are the same split. Keep one.")
        return files

    def load(self, config: DataConfig, columns: tuple[str, ...]) -> Problem:
        """A target's train and unlabelled texts are adapted to, and its test file is scored."""
        config = dataclasses.replace(config, domain_column="")
        notes = [f"These are no part of the benchmark: {', '.join(self._unused)}."] * bool(
            self._unused
        )
        for name in config.source:
            if name not in self.sources:
                raise UsageError(f"The domain {name} has no train file, so it is no source.")

        def table(name: str, split: str) -> Table:
            path, reading = self._files[name][split], read_options(config, columns)
            if (key := (path, repr(reading))) not in self._tables:
                self._tables[key] = read_table(path, reading)
            return self._tables[key]

        found = read_sources([table(name, TRAIN) for name in config.source], columns, config, notes)
        sources = dict(zip(config.source, map(_named, found, config.source), strict=True))
        classes = check_classes(found)

        def test(name: str) -> Domain:
            return _named(read_test(table(name, TEST), columns, config, classes, notes), name)

        whole = [name for name in sources if TEST not in self._files[name]]
        train, held = hold_out([sources[name] for name in whole], config.holdout)
        tests = {name: test(name).labelled() for name in sources if name not in whole}
        tests |= zip(whole, held, strict=True)
        sources |= zip(whole, train, strict=True)

        name, files = config.target, self._files[config.target]
        read = [
            read_target(table(name, split), columns, config, classes, notes)
            for split in (TRAIN, UNLABELLED)
            if split in files
        ]
        if not read:
            raise UsageError(f"The domain {name} has only a test file, so no texts to adapt to.")
        target = _named(pool([domain for domain, _ in read]), name)
        problem = Problem(
            tuple(sources.values()),
            target.texts,
            tuple(tests[name] for name in sources),
            target,
            columns=columns if read[0][1][0].isdigit() else read[0][1],
        )
        if TEST in files:
            problem = problem.with_test(test(name))
        return dataclasses.replace(problem, notes=tuple(dict.fromkeys(notes)))


def _entries(folder: Path) -> Sequence[Path]:
    """Without what an editor or an operating system leaves there."""
    try:
        return sorted(
            path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__"))
        )
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from error


def _named(domain: Domain, name: str) -> Domain:
    return dataclasses.replace(domain, name=name)
