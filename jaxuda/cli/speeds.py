"""What `bench` prints."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxuda.cli.summary import aligned

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "stage": ("stage", str),
    "runs": ("runs", str),
    "devices": ("devices", str),
    "steps_per_second": ("steps/s", "{:.2f}".format),
    "examples_per_second": ("examples/s", "{:,.1f}".format),
    "tokens_per_second": ("tokens/s", "{:,.0f}".format),
    "padding_share": ("padding", "{:.1%}".format),
    "input_wait_share": ("input wait", "{:.1%}".format),
    "compile_seconds": ("compile", "{:.1f} s".format),
    "peak_memory": ("peak memory", lambda size: f"{size / 1e9:.1f} GB"),
    "mfu": ("MFU", lambda share: "no peak known" if share is None else f"{share:.1%}"),
    "mfu_of_product": ("of a product", "{:.1%}".format),
}


def speeds_text(records: Sequence[Mapping[str, Any]]) -> str:
    rows = [[title for title, _ in _COLUMNS.values()]]
    rows += [[show(record[key]) for key, (_, show) in _COLUMNS.items()] for record in records]
    about = {
        (one["model"], one["dtype"]): f"{one['model']} with {one['weights']} weights, in "
        f"{one['dtype']} on {one['device']}, where a large matrix product runs at "
        f"{one['matrix_product_flops'] / 1e9:,.0f} GFLOP/s."
        for one in records
    }
    return "\n".join([*aligned(rows), "", *about.values()])
