"""The splits of a data set: as `datasets` finds them, or by the names of a folder's files."""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxuda.data.files.formats.arrow import with_class_names
from jaxuda.data.files.reading import File, Rows
from jaxuda.errors import UsageError, unknown

HUB = "hf://"
SAVED = {"state.json": b'"_data_files"', "dataset_dict.json": b'"splits"'}  # By `save_to_disk`.

_CARD = re.compile(rb"\A---\s.*?^(configs|dataset_info):", re.DOTALL | re.MULTILINE)
_SHARD = re.compile(r"(?!data-)(.+)-\d{5}-of-\d{5}")
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def is_split(name: str) -> bool:
    return name.lower() in _WORDS


def is_saved(folder: Path) -> bool:
    marks = ((folder / name, mark) for name, mark in SAVED.items())
    return any(path.is_file() and mark in path.read_bytes() for path, mark in marks)


def has_card(folder: Path) -> bool:
    """One that says which files make each split, or what their labels are called."""
    return (card := folder / "README.md").is_file() and bool(_CARD.search(card.read_bytes()))


def files_of_split(name: str, files: list[File], split: str) -> list[File]:
    """All of them, unless a split is named or they are the shards of several."""
    shards = [_SHARD.match(file.place.name) for file in files]
    if splits := sorted({shard[1] for shard in shards if shard}):
        split = _chosen(name, split, splits)
        unnamed = split if len(splits) == 1 else ""
        found = [shard[1] if shard else unnamed for shard in shards]
    else:  # The outermost word decides.
        words = (re.findall(r"[a-z]+", str(file.place).lower()) for file in files)
        found = [next(filter(None, map(_WORDS.get, own)), "") for own in words]
    if not split or (split == "train" and not any(found)):
        return files
    _chosen(name, split, sorted(set(filter(None, found))) or ["train"])
    return [file for file, its in zip(files, found, strict=True) if its == split]


def card_split(name: str, part: str) -> tuple[set[Path], Mapping[str, Any]]:
    """The files that its card gives to SPLIT or SUBSET/SPLIT, and the features of their columns."""
    import datasets

    subset, _, split = part.rpartition("/")
    with _quiet(datasets):
        found = datasets.load_dataset_builder(str(Path(name).expanduser()), subset or None)
    files = {str(split): paths for split, paths in found.config.data_files.items()}
    return {
        Path(x).resolve() for x in files[_chosen(name, split, files)]
    }, found.info.features or {}


def data_set_rows(name: str, part: str) -> Rows:
    """As `datasets` reads it, from the Hub or as it saved it. `part` is SPLIT or SUBSET/SPLIT."""
    import datasets

    subset, _, split = part.rpartition("/")
    folder = Path(name).expanduser()
    with _quiet(datasets):
        if is_saved(folder):
            found = datasets.load_from_disk(str(folder))
        else:
            given = name.removeprefix(HUB).removeprefix("datasets/"), subset or None
            is_csv = datasets.load_dataset_builder(*given).name == "csv"
            # pandas would take "None" and "NA" for missing values.
            as_written = {"keep_default_na": False, "na_values": [""]} if is_csv else {}
            found = datasets.load_dataset(*given, **as_written)
    if isinstance(found, dict):
        found = found[_chosen(name, split, found)]
    yield from with_class_names(found.column_names, found.features, found.with_format(None))


def _chosen(name: str, split: str, given: Iterable[str]) -> str:
    splits = list(given)
    if not split and len(splits) > 1:
        raise UsageError(f"{name} has the splits {splits}. Name one, as in '{name}#{min(splits)}'.")
    if split and split not in splits:
        raise unknown(f"split of {name}:", split, splits)
    return split or splits[0]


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
