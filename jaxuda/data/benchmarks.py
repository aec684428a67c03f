"""Finds the data that a config names: a benchmark's domains, or the user's files."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxuda.config.schema import Config, DataConfig
from jaxuda.config.templates import text_columns
from jaxuda.data import amazon, mnli, tweets
from jaxuda.data.problem import Problem, problem_from_tables
from jaxuda.data.tables import Table, read_table, reading_for
from jaxuda.errors import UsageError, unknown


class Benchmark(NamedTuple):
    domains: tuple[str, ...]
    load: Callable[[DataConfig, tuple[str, ...]], Problem]  # Given the columns to read.
    columns: tuple[str, ...] = ("text",)


def _example(config: DataConfig, columns: tuple[str, ...]) -> Problem:
    def table(name: str) -> Table:
        return read_table(Path(__file__).parent / "example" / f"{name}.csv")._replace(name=name)

    sources = [table(name) for name in config.source]
    return problem_from_tables(sources, table(config.target), config, columns)


BENCHMARKS = {
    "amazon": Benchmark(amazon.DOMAINS, amazon.load),
    "mnli": Benchmark(mnli.DOMAINS, mnli.load, mnli.COLUMNS),
    "incident": Benchmark(tweets.INCIDENT.domains, tweets.INCIDENT.load),
    "illness": Benchmark(tweets.ILLNESS.domains, tweets.ILLNESS.load),
    "tuning": Benchmark(tweets.TUNING.domains, tweets.TUNING.load),
    "example": Benchmark(("kitchen", "concerts"), _example),
}


def load_problem(whole: Config) -> Problem:
    config = whole.data
    if not config.target or not (config.source or config.benchmark):
        raise UsageError("Set data.source and data.target to files, or to a benchmark's domains.")
    if not config.benchmark:
        columns, places = text_columns(whole), (*config.source, config.target)
        *sources, target = (read_table(place, reading_for(config, columns)) for place in places)
        return problem_from_tables(sources, target, config, columns)
    if config.benchmark not in BENCHMARKS:
        raise unknown("benchmark", config.benchmark, BENCHMARKS)
    benchmark = BENCHMARKS[config.benchmark]
    if not config.source:  # Leave one domain out.
        others = tuple(name for name in benchmark.domains if name != config.target)
        config = dataclasses.replace(config, source=others)
    for name in (*config.source, config.target):
        if name not in benchmark.domains:
            raise unknown(f"{config.benchmark} domain", name, benchmark.domains)
    if config.target in config.source:
        raise UsageError(f"{config.target} is both a source and the target. Choose two domains.")
    columns = text_columns(whole, benchmark.columns)
    for column in columns:
        if column not in benchmark.columns:
            raise unknown(f"{config.benchmark} column", column, benchmark.columns)
    return benchmark.load(config, columns)
