"""A method that carries every kind of state: a teacher, running shares, a bank and a count."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

DEFAULTS = {"decay": 0.8, "weight": 1.0, "neighbours": 2, "name": "plain", "ramp": False}


def loss(model, batches, options, progress):
    state, batch = model.state, batches["target"]
    taught = model(batch, params=state["teacher"], dropout=False)
    own = model(batches["noisy"])
    shares = optax.incremental_update(jax.nn.softmax(taught.scores).mean(0), state["shares"], 0.3)
    labels = jax.nn.softmax(taught.scores - jnp.log(shares))
    nearest, _ = jax.lax.top_k(own.features @ state["bank"].T, options.neighbours)
    penalty = optax.softmax_cross_entropy(own.scores, labels).mean() - 0.01 * nearest.mean()
    following = {
        "teacher": optax.incremental_update(model.params, state["teacher"], 1 - options.decay),
        "shares": shares,
        "bank": state["bank"].at[batch.values["row"]].set(taught.features),
        "count": state["count"] + 1,
    }
    return model(batches["source"]).nll.mean() + options["weight"] * penalty, {}, following


def plan(task):
    rows, classes = len(task.target_texts), len(task.labels)
    target, noisy = task.views(values={"row": np.arange(rows)})
    state = {"teacher": task.start_params, "shares": np.ones(classes) / classes}
    state |= {"bank": np.zeros((rows, task.width)), "count": 0}
    streams = {"source": task.labelled(), "target": target, "noisy": noisy}
    [result] = yield [task.stage("carrying", loss, streams, options=task.options, state=state)]
    return result.state["teacher"]
