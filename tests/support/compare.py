"""Comparisons of whole trees."""

import jax
import numpy as np


def _vector(tree):
    return np.concatenate([np.ravel(np.asarray(x, np.float64)) for x in jax.tree.leaves(tree)])


def relative_error(ours, reference):
    assert jax.tree.structure(ours) == jax.tree.structure(reference)
    ours, reference = _vector(ours), _vector(reference)
    assert np.linalg.norm(reference) > 0
    return np.linalg.norm(ours - reference) / np.linalg.norm(reference)


def change(params):
    """IA3's vectors start at 1, which would hide an error in what training did to them."""
    return jax.tree.map(lambda x: np.asarray(x) - 1, params)


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}
