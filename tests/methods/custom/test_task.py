"""What a plan may build between its stages."""

import numpy as np
import pytest

from jaxuda.config.freeze import freeze
from jaxuda.data.batches.sampling import Sampler, salts
from jaxuda.data.domains import Domain
from jaxuda.errors import UsageError
from jaxuda.methods.task import Task
from jaxuda.models.assembly import build_classifier
from tests.support import tiny

TEXTS = tuple(tiny.reviews("concerts").text[:40])
ROWS = {"row": np.arange(len(TEXTS))}


def task_on(backbone, **keys):
    kitchen, config = tiny.reviews("kitchen")[:30], freeze({"train.batch_size": 6} | keys)
    model, codec = build_classifier(backbone, config, ["negative", "positive"])
    source = Domain("kitchen", tuple(kitchen.text), tuple(kitchen.label))
    return Task((source,), TEXTS, codec, model, config)


def drawn(streams, steps=14, parts=1):
    return [
        Sampler(streams[x], 3, salt).batches(range(steps), parts)
        for x, salt in sorted(salts(streams).items())
    ]


def test_a_stream_has_the_chosen_rows_with_their_labels_as_often_as_their_weights_say(bert):
    labels, weights = np.arange(40) % 2, np.r_[3, 1, 0, np.ones(37)]
    stream = task_on(bert).stream(
        TEXTS, labels, rows=np.arange(40) < 3, weights=weights, values=ROWS
    )
    [examples] = drawn({"x": stream}, steps=500)
    rows = examples.values["row"]
    np.testing.assert_allclose(
        np.bincount(rows, minlength=3) / len(rows), [0.75, 0.25, 0], atol=0.03
    )
    np.testing.assert_array_equal(examples.values["label"], labels[rows])
    expected = bert.tokenizer.ids(TEXTS[rows[0]])
    assert examples.inputs[0][1:-1].tolist() == expected


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("keys", [{}, {"train.balance_classes": True}])
def test_two_views_draw_the_same_rows_in_every_batch_and_microbatch(backbone, keys, both):
    task = task_on(backbone, **keys)
    first, second = task.views(values=ROWS, both=both)
    for parts in (1, 2):
        *_, ours, theirs = drawn({"a": task.unlabelled(), "b": second, "c": first}, parts=parts)
        np.testing.assert_array_equal(ours.values["row"], theirs.values["row"])
        assert (ours.inputs.lengths != theirs.inputs.lengths).mean() > 0.5


def test_a_view_has_the_users_own_change_of_each_text(bert):
    task = task_on(bert)
    _, view = task.views(values=ROWS, augment=lambda text, rng: f"loud {text}", copies=1)
    [examples] = drawn({"x": view})
    for index, row in enumerate(examples.values["row"]):
        assert examples.inputs[index][1:-1].tolist() == bert.tokenizer.ids(f"loud {TEXTS[row]}")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": np.full(40, -1)}, "indices from 0 to 1"),
        ({"labels": np.ones((40, 2))}, "soft labels as values="),
        ({"labels": ["positiv"] * 40}, "Did you mean 'positive'"),
        ({"rows": np.zeros(40, bool)}, "at least one row"),
        ({"rows": []}, "at least one row"),
        ({"weights": -np.ones(40)}, "0 or more"),
        ({"weights": np.zeros(40)}, "above 0"),
        ({"values": {"x": np.ones(3)}}, "each of the 40 texts"),
        ({"values": {"x": ["a"] * 40}}, "must be numbers"),
    ],
)
def test_a_wrong_choice_of_rows_is_named(bert, given, message):
    with pytest.raises(UsageError, match=message):
        task_on(bert).stream(TEXTS, **given)


def test_a_plan_gets_the_scores_that_the_finished_model_gives_and_trains_on_them(adapt, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def plan(task):\n"
        "    [warm] = yield [task.supervised('warm')]\n"
        "    [found] = yield [task.scoring('scores', warm)]\n"
        "    source, target = found.outputs['source'], found.outputs['target']\n"
        "    assert source.features.shape == (len(task.source.texts), task.width)\n"
        "    flipped = task.stream(task.target_texts, target.scores.argmin(axis=1))\n"
        "    [result] = yield [task.supervised('flip', flipped)]\n"
        "    return result\n"
    )
    assert adapt("source_only").metrics["target"]["accuracy"] > 0.9
    assert adapt(tmp_path / "mine.py").metrics["target"]["accuracy"] < 0.1
