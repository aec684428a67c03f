"""How common each class is in the target, and the offsets that make a model agree."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxuda.errors import UsageError, unknown
from jaxuda.evaluation.calibration import Calibration

Mix = Float[np.ndarray, "classes"]
Scores = Float[np.ndarray, "rows classes"]

_EM_STEPS = 100
_ANCHOR_WEIGHT = 0.1  # At each step of EM, which would otherwise starve a class that is unclear.
_SWEEPS = 20
_TIED = 1e-4  # Rounding could part scores this close differently on another device.
_TINY = 1e-12


def anchor_mix(source: Mix, labels: Sequence[str], given: Mapping[str, float]) -> Mix:
    """The `given` shares. The other labels divide what is left as they do the source."""
    for label in given:
        if label not in labels:
            raise unknown("label in self_training.anchor:", label, labels)
    shares = np.array([given.get(label, 0.0) for label in labels])
    rest = source * [label not in given for label in labels]
    if shares.sum() > 1.01 or (not rest.any() and shares.sum() < 0.99):
        raise UsageError(
            f"The shares of self_training.anchor add up to {shares.sum():g}, not to 1."
        )
    if rest.any():
        shares += rest / rest.sum() * max(0, 1 - shares.sum())
    return shares / shares.sum()


def estimated(scores: Scores, calibration: Calibration, anchor: Mix) -> Mix:
    """By EM over all classes at once, drawn a little towards the anchor."""
    log_likelihoods, mix = calibration.log_likelihoods(scores), anchor
    for _ in range(_EM_STEPS):
        posteriors = special.softmax(log_likelihoods + np.log(mix.clip(_TINY)), axis=1)
        mix = (1 - _ANCHOR_WEIGHT) * posteriors.mean(axis=0) + _ANCHOR_WEIGHT * anchor
    return mix


def leaning(mix: Mix, strength: float) -> Float[np.ndarray, "classes"]:
    """What leans a class-balanced model towards that mix. A wrong mix then costs little."""
    offsets = strength * np.log(mix.clip(_TINY))
    return offsets - offsets.mean()


def offsets_for(scores: Scores, mix: Mix, slack: float = 0.0) -> Float[np.ndarray, "classes"]:
    """The least to add to each class's score, so that the classes are predicted in that mix.

    A class's count may be off by `slack` standard errors of a sample of this size.
    """
    rows, classes = scores.shape
    counts = np.diff(np.round(rows * np.cumsum([0, *mix])))
    spares = slack * np.sqrt(counts * (1 - counts / rows))
    offsets = np.zeros(classes)
    for _ in range(_SWEEPS):
        before = offsets.copy()
        for own, (count, spare) in enumerate(zip(counts, spares, strict=True)):
            rivals = np.delete(scores + offsets, own, axis=1).max(axis=1)
            needed = np.r_[-np.inf, np.sort(rivals - scores[:, own]), np.inf]  # To win each row.
            gaps = np.diff(needed)
            cuts = np.flatnonzero(gaps > _TIED)  # The counts that part no tied rows.
            fewest, most = (cuts[np.abs(cuts - n).argmin()] for n in (count - spare, count + spare))
            margins = np.minimum(0.1, gaps / 2)
            ends = needed[fewest] + margins[fewest], needed[most + 1] - margins[most]
            offsets[own] = np.clip(offsets[own], *ends)
        if np.allclose(offsets, before):
            break
    return offsets - offsets.mean()
