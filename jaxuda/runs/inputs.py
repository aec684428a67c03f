"""What one command reads: its data and its backbones, each of them once."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from jaxuda.config.schema import Config, DataConfig
from jaxuda.data.loading import find_benchmark, load_problem
from jaxuda.data.problem import Problem
from jaxuda.errors import UsageError
from jaxuda.training.backbones import Backbones

# Keys that apply to data once it has been read.
_LATER = ("best_source", "cut_unlabelled", "max_length", "positive_label", "shots")


class Inputs:
    def __init__(
        self, tables: Sequence[Any] = (), label_tables: Mapping[str, Any] | None = None
    ) -> None:
        """Tables that are in memory: the sources and the target, and target labels by name."""
        self.backbones = Backbones()
        self._tables, self._label_tables = tables, label_tables
        self._benchmark = functools.cache(find_benchmark)
        self._problems: dict[Hashable, Problem] = {}

    def problem(self, config: Config) -> Problem:
        data = dataclasses.replace(config.data, **{x: getattr(DataConfig, x) for x in _LATER})
        key = repr(data), config.prompt.template, config.start_from, config.target_labels.random
        if key not in self._problems:
            given = self._tables, self._benchmark, self._label_tables
            try:
                self._problems[key] = load_problem(config, *given)
            except UsageError as error:
                places = *config.data.source, config.data.target
                if config.start_from and str(error) in (f"{x} does not exist." for x in places):
                    hint = (
                        f"Give the data of {config.start_from} again, with --source and --target."
                    )
                    raise UsageError(f"{error} {hint}") from error
                raise
        return self._problems[key]
