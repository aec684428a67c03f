"""Entropy minimisation that keeps the target's classes in use."""

import jax
from jax.scipy.special import entr


def source_loss(model, batches, options, progress):
    return model(batches["source"]).nll.mean(), {}


def confident_loss(model, batches, weight, progress):
    nll = model(batches["source"]).nll.mean()
    probabilities = jax.nn.softmax(model(batches["target"]).scores).clip(1e-9)
    doubt = entr(probabilities).sum(axis=1).mean()  # Low if each text is clear.
    variety = entr(probabilities.mean(axis=0)).sum()  # High if the batch has every class.
    return nll + weight * (doubt - variety), {"doubt": doubt, "variety": variety}


def plan(task):
    source, target = task.labelled(), task.unlabelled()
    [warm] = yield [task.stage("warm_up", source_loss, {"source": source})]
    streams = {"source": source, "target": target}
    [result] = yield [task.stage("confident", confident_loss, streams, options=0.3, start=warm)]
    return result
