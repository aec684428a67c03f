"""The Amazon reviews of FDU-MTL (Liu, Qiu and Huang 2017), split as in FEUDA."""

from pathlib import Path

import numpy as np

from jaxuda.config.schema import DataConfig
from jaxuda.data.benchmarks.downloads import benchmark_file
from jaxuda.data.domains import Domain
from jaxuda.data.problem import Problem
from jaxuda.errors import UsageError

_LABELS = {"0": "negative", "1": "positive"}
_URL = (
    "https://raw.githubusercontent.com/ccsasuke/man/"
    "b57b4c14340db1ca7bffb5d9737b7c2601dc8df2/data/fdu-mtl/"
)
_CHECKSUMS = Path(__file__).with_suffix(".sha256").read_text(encoding="ascii")
_SHA256 = {file: digest for digest, file in map(str.split, _CHECKSUMS.splitlines())}

DOMAINS = tuple(dict.fromkeys(file.partition(".")[0] for file in _SHA256))
PAPER_DOMAINS = ("apparel", "baby", "books", "camera_photo", "MR")


def load(config: DataConfig, columns: tuple[str, ...]) -> Problem:
    target = _training_rows(config.target)
    target_texts = target.texts
    if config.extra_unlabelled:
        target_texts += tuple(filter(None, _lines(_file(config.target, "unlabel"))))
    return Problem(
        sources=tuple(_training_rows(name) for name in config.source),
        target_texts=target_texts,
        source_tests=tuple(_labelled(name, "test") for name in config.source),
        target_test=_labelled(config.target, "test"),
        target_train=target,
    )


def _training_rows(name: str) -> Domain:
    """The paper trains on 90% of the training file. The choice reads no label and no seed."""
    domain = _labelled(name, "train")
    order = np.random.default_rng(0).permutation(len(domain))
    return domain.take(np.sort(order[len(domain) // 10 :]))


def _labelled(name: str, split: str) -> Domain:
    path = _file(name, split)
    texts, labels = [], []
    for number, line in enumerate(_lines(path), start=1):
        if not line:
            continue
        label, _, text = line.partition("\t")
        if label not in _LABELS:
            raise UsageError(f"{path}, line {number}: expected 0 or 1, a tab, and the text.")
        texts.append(text)
        labels.append(_LABELS[label])
    if not texts:
        raise UsageError(f"{path} is empty.")
    return Domain(name, tuple(texts), tuple(labels))


def _file(name: str, split: str) -> Path:
    file = f"{name}.task.{split}"
    return benchmark_file(f"amazon/{file}", _URL + file, _SHA256[file])


def _lines(path: Path) -> list[str]:
    text = path.read_bytes().decode("cp1252" if path.name.startswith("MR.") else "utf-8", "replace")
    # Reviews hold characters that `splitlines` takes for line breaks.
    return [line.strip() for line in text.split("\n")]
