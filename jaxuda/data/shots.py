"""Few-shot training: which rows keep their labels."""

import numpy as np

from jaxuda.data.domains import Domain
from jaxuda.errors import UsageError


def split_shots(source: Domain, shots: int, seed: int) -> tuple[Domain, Domain]:
    """`shots` rows in the source's mix of labels, with one of each at least, and the others.

    With one seed, more shots only add rows.
    """
    classes, labels = np.unique(source.labels, return_inverse=True)
    if not len(classes) <= shots <= len(source):
        raise UsageError(
            f"data.shots is {shots}, but {source.name} has {len(classes)} labels and "
            f"{len(source)} rows to train on. Choose a number between those."
        )
    rng, turns = np.random.default_rng(seed), np.empty(len(source))
    for label, count in enumerate(np.bincount(labels)):
        turns[labels == label] = rng.permutation(count) / count
    order = np.argsort(turns, kind="stable")
    return source.take(np.sort(order[:shots])), source.take(np.sort(order[shots:]))
