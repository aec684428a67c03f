"""What one command reads: its data and its backbones, each of them once."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

from jaxuda.config.schema import Config, DataConfig
from jaxuda.data.loading import find_benchmark, load_problem
from jaxuda.data.problem import Problem
from jaxuda.training.backbones import Backbones

# Keys that apply to data once it has been read.
_LATER = ("best_source", "cut_unlabelled", "max_length", "positive_label", "shots")


class Inputs:
    def __init__(self, tables: Sequence[Any] = ()) -> None:
        """`tables` are the sources and the target, if they are in memory."""
        self.backbones = Backbones()
        self._tables = tables
        self._benchmark = functools.cache(find_benchmark)
        self._problems: dict[Hashable, Problem] = {}

    def problem(self, config: Config) -> Problem:
        data = dataclasses.replace(config.data, **{x: getattr(DataConfig, x) for x in _LATER})
        if (key := (repr(data), config.prompt.template)) not in self._problems:
            self._problems[key] = load_problem(config, self._tables, self._benchmark)
        return self._problems[key]
