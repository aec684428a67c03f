"""MultiNLI (Williams, Nangia and Bowman 2018), with each genre as a domain."""

import os
from typing import Any

import numpy as np

from jaxuda.config.schema import DataConfig
from jaxuda.data.benchmarks.downloads import benchmark_file
from jaxuda.data.domains import Domain
from jaxuda.data.files.reading import ReadOptions
from jaxuda.data.files.tables import Table, as_table, read_table
from jaxuda.data.files.to_problem import DomainReader
from jaxuda.data.problem import Problem
from jaxuda.errors import UsageError

DOMAINS = ("fiction", "government", "slate", "telephone", "travel")
COLUMNS = ("premise", "hypothesis")

_HUB_NAME = "nyu-mll/multi_nli"
_TEST_ROWS = 1945  # As many as the smallest genre has.


def load(config: DataConfig, columns: tuple[str, ...]) -> Problem:
    hub = None if os.environ.get("JAXUDA_DATA") else _download()

    def domain(genre: str, split: str) -> Domain:
        table = _from_folder(genre, split) if hub is None else _from_hub(hub, genre, split)
        return DomainReader(DataConfig(), columns).sources([table._replace(name=genre)])[0]

    target = domain(config.target, "train")
    return Problem(
        sources=tuple(domain(genre, "train") for genre in config.source),
        target_texts=target.texts,
        source_tests=tuple(domain(genre, "test") for genre in config.source),
        target_test=domain(config.target, "test"),
        target_train=target,
        columns=columns,
    )


def _from_folder(genre: str, split: str) -> Table:
    origin = f"the {genre} {split} rows of {_HUB_NAME}"
    path = benchmark_file(f"mnli/{genre}.{split}.jsonl", origin, sha256="")
    return read_table(path, ReadOptions(encoding="utf-8"))


def _download() -> Any:
    import datasets

    try:
        return datasets.load_dataset(_HUB_NAME)
    except Exception as error:  # The Hub's, the HTTP client's and the disk's have no common base.
        raise UsageError(
            f"Could not download {_HUB_NAME} ({type(error).__name__}). Check the connection, or "
            "set JAXUDA_DATA to a folder with mnli/<genre>.train.jsonl and .test.jsonl."
        ) from error


def _from_hub(hub: Any, genre: str, split: str) -> Table:
    whole = hub["train" if split == "train" else "validation_matched"]
    marks = whole.select_columns(["genre", "label"]).to_pandas()
    rows = np.flatnonzero((marks["genre"] == genre) & (marks["label"] >= 0))
    if split == "train":  # The paper trains on 90%.
        rows = np.sort(np.random.default_rng(0).permutation(rows)[len(rows) // 10 :])
    else:
        rows = rows[:_TEST_ROWS]
    return as_table(whole.select_columns([*COLUMNS, "label"]).select(rows), genre, ())
