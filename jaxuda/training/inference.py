"""Runs a trained model over any number of examples, packed and split across the devices."""

import functools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import DictKey
from jaxtyping import Array, Float

from jaxuda.data.batches.examples import Examples
from jaxuda.data.batches.layout import round_up, row_cost
from jaxuda.data.batches.packing import Packed, Plan, Widths, fill_rows, plan_rows
from jaxuda.models.classifiers import Model
from jaxuda.models.peft import Params
from jaxuda.system.progress import pace, progress_bar
from jaxuda.training.sharding import compiler_options, put_batch, put_weights, replicated

_TOKENS_A_CALL = {"cpu": 1024, "other": 8192}  # For each device.
_MOST_ANSWER_TOKENS = 256  # Of one example.
_PLANNED_AT_ONCE = 2048  # First-fit is quadratic.
_SAMPLED = 256  # Texts, by which the rows' widths are chosen.
_TEXTS_A_ROW = 1, 2, 3, 4, 6, 8, 12, 16


class Inferred(NamedTuple):
    features: Float[np.ndarray, "examples width"]
    scores: Float[np.ndarray, "examples classes"]


@functools.cache
def _predictor(model: Model, mesh: Mesh) -> jax.stages.Wrapped:
    def predict(frozen: Params, params: Params, batch: Packed[Array]) -> tuple[Array, Array]:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            return model.predict(frozen, params, batch)

    return jax.jit(predict, out_shardings=replicated(mesh), compiler_options=compiler_options(mesh))


def infer(
    model: Model,
    frozen: Params,
    params: Params,
    examples: Examples,
    mesh: Mesh,
    title: str = "",
    keep_features: bool = True,
) -> Inferred:
    """Runs each of one or more examples once, with dropout off. A `title` asks for a bar."""
    frozen, params = put_weights((frozen, params), mesh)
    params = with_rounded_matrices(params, model.dtype)
    # With many classes, a prompt's answers would make a row as wide as all of them.
    size = examples.choices
    if examples.longest()[1] > _MOST_ANSWER_TOKENS:
        size = max(1, _MOST_ANSWER_TOKENS // int(examples.answers.lengths.max()))
    groups = math.ceil(examples.choices / size)
    given = examples.in_groups(size) if groups > 1 else examples
    features = scores = np.empty((0, 0))
    with progress_bar(title, 0, len(examples), bool(title)) as show:
        started, done = time.perf_counter(), 0
        for indices, batch in _batches(given, mesh):
            vectors, own = jax.device_get(_predictor(model, mesh)(frozen, params, batch))
            if not done:
                features = np.empty(
                    (len(examples), vectors.shape[1] * keep_features), vectors.dtype
                )
                scores = np.empty((len(given), own.shape[1]), own.dtype)
            features[indices // groups] = vectors[: len(indices), : features.shape[1]]
            scores[indices] = own[: len(indices)]
            done += len(indices)
            texts, seconds = math.ceil(done / groups), time.perf_counter() - started
            show(texts, pace(texts, len(examples) - texts, seconds, "texts"))
    return Inferred(
        features, scores.reshape(len(examples), -1)[:, : examples.choices] if groups > 1 else scores
    )


def with_rounded_matrices(params: Params, dtype: str) -> Params:
    """Those of the network's layers, as its products would round them for every batch."""

    def leaf(path: tuple[DictKey, ...], x: Array) -> Array:
        *modules, name = (str(one.key) for one in path)
        is_in_a_layer = any(module.startswith("layer_") for module in modules[:-1])
        return x.astype(dtype) if name == "kernel" and is_in_a_layer else x

    return jax.tree.map_with_path(leaf, params)


def _batches(examples: Examples, mesh: Mesh) -> Iterator[tuple[np.ndarray, Packed[Array]]]:
    """Batches of one shape. Its sizes come from short ladders, so later calls rarely compile."""
    lengths = examples.lengths
    widths = _row_widths(examples)
    fewest_inputs, fewest_answers = lengths.min(axis=0).tolist()
    slots = widths.inputs // min(fewest_inputs, 4)
    if fewest_answers:
        slots = widths.answers // fewest_answers

    budget = _TOKENS_A_CALL.get(mesh.devices.flat[0].platform, _TOKENS_A_CALL["other"])
    rows = max(1, budget // max(widths)) * mesh.size
    if len(examples) < rows:  # A few texts should not pay for a full batch.
        rows = round_up(min(rows, _power_of_two(len(examples))), mesh.size)
    slots = min(rows * slots, _PLANNED_AT_ONCE)

    def share(chosen: Examples, plan: Plan, _: int, device: int) -> Packed[np.ndarray]:
        height = rows // mesh.size
        return fill_rows(chosen, plan[device * height :][:height], widths, height, slots)

    for first in range(0, len(examples), _PLANNED_AT_ONCE):
        plan = plan_rows(lengths[first : first + _PLANNED_AT_ONCE], widths)
        for top in range(0, len(plan), rows):
            chunk = plan[top : top + rows]
            indices = first + np.concatenate(chunk)
            places = iter(range(len(indices)))
            local = [[next(places) for _ in row] for row in chunk]
            yield indices, put_batch(functools.partial(share, examples.take(indices), local), mesh)


def _row_widths(examples: Examples) -> Widths:
    """The cheapest for a sample. Too little room for answers would leave a row half empty."""
    longest, answer_tokens = examples.longest()
    inputs = {max(64, _power_of_two(longest))}
    if len(examples) >= _SAMPLED:  # Enough to pay for a shape of their own.
        inputs.add(max(64, round_up(longest, 32)))
    options = {
        Widths(width, round_up(count * answer_tokens, 8))
        for width in inputs
        for count in _TEXTS_A_ROW
        # With many labels the answers outweigh the input, and sharing a row only costs attention.
        if count == 1 or count * answer_tokens <= width
    }
    sample = examples.lengths[:: math.ceil(len(examples) / _SAMPLED)]
    return min(sorted(options), key=lambda x: len(plan_rows(sample, x)) * row_cost(x))


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
