"""The rows of Parquet and Arrow, and of a `datasets` data set."""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxuda.data.files.json_rows import flattened
from jaxuda.data.files.reading import (
    MOST_BYTES,
    MOST_ROWS,
    File,
    ReadOptions,
    Row,
    Rows,
    check_size,
)
from jaxuda.errors import UsageError, unknown

HUB = "hf://"
TRAIN_ON_LESS = "Train on a sample of it: predict takes a file of any size."

_SAVED = "state.json", "dataset_dict.json"
_CARD = re.compile(rb"\A---\s.*?^(configs|dataset_info):", re.DOTALL | re.MULTILINE)
_BATCH = 4096


def parquet_rows(file: File, reading: ReadOptions) -> Rows:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(file.path, pre_buffer=False, buffer_size=2**20) as opened:
        if reading.whole:
            facts = opened.metadata
            size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
            check_size(file, facts.num_rows, MOST_ROWS, TRAIN_ON_LESS, "rows")
            check_size(file, size, MOST_BYTES, TRAIN_ON_LESS, "bytes unpacked")
        yield from batch_rows(opened.schema_arrow, opened.iter_batches(_BATCH))


def arrow_rows(file: File, reading: ReadOptions) -> Rows:
    import pyarrow.ipc

    with pyarrow.OSFile(str(file.path)) as source:
        if file.head(6) != b"ARROW1":
            stream = pyarrow.ipc.open_stream(source)
            yield from batch_rows(stream.schema, stream)
            return
        whole = pyarrow.ipc.open_file(source)
        yield from batch_rows(whole.schema, map(whole.get_batch, range(whole.num_record_batches)))


def batch_rows(schema: Any, batches: Iterable[Any]) -> Rows:
    features = {}
    if b"huggingface" in (schema.metadata or {}):
        import datasets

        features = datasets.Features.from_arrow_schema(schema)
    if len(set(schema.names)) < len(schema.names):
        raise UsageError(f"A table has two columns of one name: {schema.names}.")
    parts = (x.slice(at, _BATCH) for x in batches for at in range(0, x.num_rows, _BATCH))
    return with_class_names(schema.names, features, (row for x in parts for row in x.to_pylist()))


def is_data_set(folder: Path) -> bool:
    """As `datasets` saves one, or with a card that says which files make each split."""
    card = folder / "README.md"
    has_card = card.is_file() and bool(_CARD.search(card.read_bytes()))
    return has_card or any((folder / mark).is_file() for mark in _SAVED)


def data_set_rows(name: str, part: str, reading: ReadOptions) -> Rows:
    """From the Hub or a folder. `part` is SPLIT or SUBSET/SPLIT."""
    import datasets

    subset, _, split = part.rpartition("/")
    folder = Path(name).expanduser()
    with _quiet(datasets):
        if any((folder / mark).is_file() for mark in _SAVED):
            found = datasets.load_from_disk(str(folder))
        else:
            where = name.removeprefix(HUB).removeprefix("datasets/")
            given = where if name.startswith(HUB) else str(folder), subset or None
            is_csv = reading.detect_format and datasets.load_dataset_builder(*given).name == "csv"
            # pandas would take "None" and "NA" for missing values.
            as_written = {"keep_default_na": False, "na_values": [""]} if is_csv else {}
            found = datasets.load_dataset(*given, **as_written)
    if isinstance(found, dict):
        if not split and len(found) > 1:
            raise UsageError(
                f"{name} has the splits {list(found)}. Name one, as in '{name}#{min(found)}'."
            )
        if split and split not in found:
            raise unknown(f"split of {name}:", split, found)
        found = found[split or next(iter(found))]
    yield from with_class_names(found.column_names, found.features, found.with_format(None))


def with_class_names(columns: list[str], features: Mapping[str, Any], rows: Iterable[Row]) -> Rows:
    """A `datasets` ClassLabel column is stored as numbers. Its names are the labels."""
    coded = {column: one.names for column, one in features.items() if hasattr(one, "names")}
    yield dict.fromkeys(columns)
    for row in rows:
        named = {
            c: None if row[c] is None or row[c] < 0 else names[row[c]] for c, names in coded.items()
        }
        yield flattened({**row, **named})


@contextlib.contextmanager
def _quiet(datasets: Any) -> Iterator[None]:
    had_bars, verbosity = datasets.is_progress_bar_enabled(), datasets.logging.get_verbosity()
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        datasets.logging.set_verbosity(verbosity)
        if had_bars:
            datasets.enable_progress_bars()
