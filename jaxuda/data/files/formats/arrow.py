"""The rows of Parquet and Arrow."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxuda.data.files.formats.json_rows import flattened
from jaxuda.data.files.reading import (
    MOST_BYTES,
    MOST_ROWS,
    File,
    ReadOptions,
    Row,
    Rows,
    check_size,
)
from jaxuda.errors import UsageError

TRAIN_ON_LESS = "Train on a sample of it: predict takes a file of any size."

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


def with_class_names(
    columns: Iterable[str], features: Mapping[str, Any], rows: Iterable[Row]
) -> Rows:
    """A `datasets` ClassLabel column holds numbers, or their text. Its names are the labels."""
    coded = {
        column: {"-1": None} | {str(index): name for index, name in enumerate(one.names)}
        for column, one in features.items()
        if hasattr(one, "names")
    }
    yield dict.fromkeys(columns)
    for row in rows:
        named = {c: names.get(str(row[c]), row[c]) for c, names in coded.items() if c in row}
        yield flattened({**row, **named})
