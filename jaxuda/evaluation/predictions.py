"""The table of predictions, and the files that hold it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxuda.errors import UsageError

Encoder = Callable[[pd.DataFrame], bytes]

_ENCODERS: dict[str, Encoder] = {
    ".csv": lambda table: table.to_csv(index=False, lineterminator="\n").encode(),
    ".tsv": lambda table: table.to_csv(index=False, lineterminator="\n", sep="\t").encode(),
    ".jsonl": lambda table: table.to_json(orient="records", lines=True).encode(),
    ".parquet": lambda table: table.to_parquet(index=False),
}


def predictions_table(
    probabilities: Float[np.ndarray, "rows labels"], labels: Sequence[str]
) -> pd.DataFrame:
    predicted = [labels[index] for index in probabilities.argmax(axis=1)]
    columns = {f"p_{label}": probabilities[:, i].round(8) for i, label in enumerate(labels)}
    return pd.DataFrame({"row": np.arange(len(predicted)), "label": predicted, **columns})


def encoder_for(path: Path) -> Encoder:
    """What turns a table into the bytes of a file of this name."""
    if (suffix := path.suffix.lower()) not in _ENCODERS:
        raise UsageError(f"Cannot tell the format of {path}. Use one of: {', '.join(_ENCODERS)}.")
    return _ENCODERS[suffix]
