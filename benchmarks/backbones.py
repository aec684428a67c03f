"""Which backbone's vectors carry a linear probe best from one domain to another.

python -m benchmarks.backbones [MODEL ...] [--rows N]

Each domain is the target in turn, and the others of its set are the source. None of them is a
target that `benchmarks.auto` reports.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import jaxuda
from benchmarks.domains import OTHER_EVENTS, domains
from jaxuda.data.batches.examples import label_indices
from jaxuda.data.benchmarks.tweets import TUNING
from jaxuda.data.domains import Domain
from jaxuda.methods.linear_probe import even_rows, fit_probe
from jaxuda.system.allocator import keep_freed_memory

MODELS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L12-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/xlm-roberta-base",
)


def evenly(name: str, rows: int) -> Domain:
    _, domain = domains(name)
    return domain.take(even_rows(label_indices(domain.labels, sorted(set(domain.labels))), rows))


def measure(model: str, sets: dict[str, list[Domain]]) -> dict[str, float]:
    """The mean balanced accuracy of each set, and the texts that were encoded a second."""
    few = {"text": ["yes", "no"], "label": ["yes", "no"]}
    # A pooler that was trained to predict the next sentence would be an unfair start.
    keys = {"model.pooling": "mean", "train.progress": False}
    encoder = jaxuda.adapt(few, few["text"], method="linear_probe", model=model, config=keys)
    found, seconds = {}, 0.0
    for title, each in sets.items():
        domain = np.repeat(range(len(each)), [len(one) for one in each])
        names = [label for one in each for label in one.labels]
        labels = label_indices(names, classes := sorted(set(names)))
        start = time.perf_counter()
        texts = [text for one in each for text in one.texts]
        vectors = encoder._predictor.infer(texts, False, True).features
        seconds += time.perf_counter() - start
        scores = []
        for own in (domain == index for index in range(len(each))):
            probe = fit_probe(vectors[~own], labels[~own], len(classes))
            scores.append(balanced_accuracy_score(labels[own], probe(vectors[own]).argmax(axis=1)))
        found[title] = 100 * float(np.mean(scores))
    return found | {"texts/s": sum(len(x) for each in sets.values() for x in each) / seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rows", type=int, default=200, help="of each domain")
    flags = parser.parse_args()
    keep_freed_memory()
    names = {"Tuning": TUNING.domains, "CrisisLex": OTHER_EVENTS}
    sets = {title: [evenly(name, flags.rows) for name in own] for title, own in names.items()}
    found = {model: measure(model, sets) for model in flags.models}
    print(pd.DataFrame(found).T.round(1).to_string())


if __name__ == "__main__":
    main()
