"""Each loss as its equation reads, in float64 and with loops."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax


def _gaussians(source, target, scales):
    pairs = itertools.permutations(np.vstack([source, target]), 2)
    m = np.mean([np.sum((x - y) ** 2) for x, y in pairs])
    return lambda x, y: sum(np.exp(-np.sum((x - y) ** 2) / (2 * a * m)) for a in scales)


def _unbiased(kernel, source, target):
    def mean(pairs):
        return np.mean([kernel(x, y) for x, y in pairs])

    within = mean(itertools.permutations(source, 2)) + mean(itertools.permutations(target, 2))
    return within - 2 * mean(itertools.product(source, target))


def mmd(source, target, scales=(1 / 8, 1 / 4, 1 / 2, 1, 2)):
    return _unbiased(_gaussians(source, target, scales), source, target)


def joint_mmd(source, target, source_outputs, target_outputs):
    on_vectors = _gaussians(source, target, (1 / 8, 1 / 4, 1 / 2, 1, 2))

    def kernel(x, y):
        return on_vectors(x[0], y[0]) * np.exp(-np.sum((x[1] - y[1]) ** 2) / (2 * 0.92**2))

    sides = zip(source, source_outputs, strict=True), zip(target, target_outputs, strict=True)
    return _unbiased(kernel, *map(list, sides))


def coral(source, target, quartic=False):
    d, h = np.cov(source.T) - np.cov(target.T), source.shape[1]
    return np.sqrt(np.sum(d**4)) / (4 * h + 2) if quartic else np.sum(d**2) / (4 * h**2)


def sinkhorn_divergence(source, target, epsilon=0.1):
    m = pdist([*source, *target], "sqeuclidean").mean()

    def transport(x, y):
        """The primal: <plan, cost> + ε KL(plan, the product of the marginals)."""
        cost = cdist(x, y, "sqeuclidean") / m
        kernel, u, v = np.exp(-cost / epsilon), np.ones(len(x)), np.ones(len(y))
        for _ in range(3000):
            u, v = np.sqrt(u / (len(x) * kernel @ v)), np.sqrt(v / (len(y) * u @ kernel))
        plan = u[:, None] * kernel * v
        return np.sum(plan * cost) + epsilon * np.sum(plan * np.log(plan * plan.size))

    return transport(source, target) - (transport(source, source) + transport(target, target)) / 2


def moment_distance(source, target):
    return sum(np.linalg.norm((source**k).mean(0) - (target**k).mean(0)) for k in (1, 2))


def transformation_cost(source, target, quartic=False):
    n, covariance, costs = len(target), np.cov(source.T), []
    for u in target - target.mean(0):
        d = (np.outer(u, u) / n) / (1 - 1 / n) - covariance
        costs.append(np.sqrt(np.sum(d**4)) if quartic else np.sum(d**2))
    return np.array(costs)


def _kl(p, q):
    return np.sum(p * np.log(p / q))


def pairwise_kl(logits, teachers):
    p, heads = softmax(logits, axis=-1), len(logits)
    total = sum(
        _kl(p[i, d], p[k, d]) for d, i in enumerate(teachers) for k in range(heads) if k != i
    )
    return total / (heads - 1) / len(teachers)


def teacher_cross_entropy(logits, teachers, labels):
    p, heads = softmax(logits, axis=-1), len(logits)
    terms = [p[k, d, labels[d]] for d, i in enumerate(teachers) for k in range(heads) if k != i]
    return -np.log(terms).sum() / (heads - 1) / len(teachers)


def medium_loss(sources, mediums):
    pairs = itertools.product(softmax(sources, axis=-1), softmax(mediums, axis=-1))
    return sum(np.mean([_kl(*row) for row in zip(p, q, strict=True)]) for p, q in pairs)
