"""The losses of the timed workloads, as one would write them in PyTorch."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor


def mmd(source: Tensor, target: Tensor, scales: Sequence[float]) -> Tensor:
    joined, n, m = torch.cat([source, target]).float(), len(source), len(target)
    joined = joined - joined.mean(0).detach()
    norms = joined.square().sum(1)
    distances = (norms[:, None] + norms - 2 * joined @ joined.T).clamp(min=0)
    bandwidth = distances.detach().sum() / ((n + m) * (n + m - 1))
    kernel = sum(torch.exp(-distances / (2 * scale * bandwidth)) for scale in scales)
    ours, theirs = kernel[:n, :n], kernel[n:, n:]
    within = (ours.sum() - ours.trace()) / (n * n - n) + (theirs.sum() - theirs.trace()) / (
        m * m - m
    )
    return within - 2 * kernel[:n, n:].mean()


def coral(source: Tensor, target: Tensor) -> Tensor:
    difference = torch.cov(source.float().T) - torch.cov(target.float().T)
    return difference.square().sum() / (4 * source.shape[1] ** 2)


def transformation_cost(source: Tensor, target: Tensor) -> Tensor:
    """In the same closed form as ours."""
    c, u = torch.cov(source.T), (target - target.mean(0)) / math.sqrt(len(target) - 1)
    return c.square().sum() - 2 * (u @ c * u).sum(1) + u.square().sum(1).square()


def pairwise_kl(logits: Tensor, teachers: Tensor) -> Tensor:
    log_p = logits.float().log_softmax(-1)
    taught = log_p[teachers, torch.arange(len(teachers), device=logits.device)].detach()
    students = teachers != torch.arange(len(logits), device=logits.device)[:, None]
    return (_kl(taught, log_p) * students).sum(0).mean() / (len(logits) - 1)


def medium_loss(sources: Sequence[Tensor], mediums: Sequence[Tensor]) -> Tensor:
    return sum(
        _kl(source.float().log_softmax(-1).detach(), medium.float().log_softmax(-1)).mean()
        for source, medium in itertools.product(sources, mediums)
    )


def _kl(log_teacher: Tensor, log_student: Tensor) -> Tensor:
    return (log_teacher.exp() * (log_teacher - log_student)).sum(-1)
