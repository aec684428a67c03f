"""How often the 95% intervals from 100 labelled target rows hold the truth.

python -m benchmarks.accuracy.coverage [TARGET ...] [--samples N]

The model is the linear probe on all-MiniLM-L6-v2's vectors, which is quick to fit again for each
sample. A score's truth is that of the model which trained on the sample, on the other rows.
"""

import argparse
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

import jaxuda
from benchmarks.accuracy.domains import POSITIVE, domains
from jaxuda.data.batches.examples import label_indices, mix_of
from jaxuda.data.domains import pool
from jaxuda.evaluation import intervals
from jaxuda.methods.linear_probe import even_rows, fit_probe
from jaxuda.methods.target_labels.cross_fitting import Answers, Evidence
from jaxuda.methods.target_labels.learners import refit_probe

_TARGETS = "fever", "stroke,rare", "cough,viral", "alberta_floods"
_SOURCE_ROWS, _LABELLED_ROWS, _FOLDS = 1000, 100, 5


def coverage(name: str, samples: int) -> dict[str, float]:
    sources, target = domains(name)
    source = pool(sources)
    classes = sorted(set(source.labels))
    source = source.take(even_rows(label_indices(source.labels, classes), _SOURCE_ROWS))
    few = source.take(even_rows(label_indices(source.labels, classes), 1))
    table = {"text": few.texts, "label": few.labels}
    encoder = jaxuda.adapt(table, few.texts, method="linear_probe")._predictor
    theirs, vectors = (encoder.infer(x.texts, False, True).features for x in (source, target))
    labels, truth = (label_indices(x.labels, classes) for x in (source, target))
    positive = classes.index(POSITIVE) if POSITIVE in classes else None
    before, real = fit_probe(theirs, labels, len(classes))(vectors), mix_of(truth, len(classes))

    hits, widths, texts = defaultdict(list), defaultdict(list), pd.Series(target.texts)
    for seed in range(samples):
        rows = np.random.default_rng(seed).permutation(len(target))[:_LABELLED_ROWS]
        rest = np.flatnonzero(~texts.isin(texts[rows]))
        every, earlier = np.ones(len(rows), bool), Answers(before[rows], before[rest])
        evidence = Evidence([*texts[rows]], truth[rows], every, earlier, 0, Counter(texts))
        folds = evidence.folds(_FOLDS)
        kept = [rows, *(rows[~fold] for fold in folds)]
        probes = (refit_probe(theirs, labels, vectors[x], truth[x], len(classes)) for x in kept)
        after, *each = (Answers(probe(vectors[rows]), probe(vectors[rest])) for probe in probes)
        after = after.shifted(evidence.offsets(every, after))
        found = evidence.estimate(evidence.out_of_fold(folds, each), after, 1.0, classes, positive)

        predicted = after.others.argmax(axis=1)
        checks = [
            ("accuracy", found["accuracy"], np.mean(predicted == truth[rest])),
            ("F1", found["f1"], intervals.f1(truth[rest], predicted, len(classes), positive).value),
            *(("shares", found["labels"][x]["share"], real[i]) for i, x in enumerate(classes)),
        ]
        for title, one, value in checks:
            hits[title].append(one["low"] <= value <= one["high"])
            widths[title].append(one["high"] - one["low"])
    return {
        f"{title}, {what}": 100 * float(np.mean(values[title]))
        for title in hits
        for what, values in (("covered", hits), ("width", widths))
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=_TARGETS)
    parser.add_argument("--samples", type=int, default=300)
    flags = parser.parse_args()
    found = {target: coverage(target, flags.samples) for target in flags.targets}
    print(pd.DataFrame(found).round(1).to_string())


if __name__ == "__main__":
    main()
