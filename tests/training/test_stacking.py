import dataclasses

import jax
import pytest

from jaxuda.data.batches.sampling import Stream
from jaxuda.training.sharding import make_mesh
from jaxuda.training.stacking import Stack, cut, form_stacks
from tests.support import tiny
from tests.support.stages import stage


def stages_of(backbone, longest, count, **model):
    streams = {"examples": Stream(tiny.random_examples(400, longest=longest), 8)}
    own = {"streams": streams, "model": dataclasses.replace(backbone.model, **model)}
    return [dataclasses.replace(stage(backbone, n, name=str(longest)), **own) for n in range(count)]


def grouped(runs, devices=1):
    stacks = form_stacks(runs, Stack([], jax.devices()[:devices]), most=64)
    return stacks, sorted(sorted({int(one.name) for one in s.stages}) for s in stacks)


def test_like_goes_with_like_and_the_feed_has_the_share_that_was_foreseen(backbone):
    runs = [run for longest in (250, 100, 240, 104, 170) for run in stages_of(backbone, longest, 4)]
    stacks, groups = grouped(runs)
    assert groups == [[100, 104], [170], [240, 250]]
    for stack in stacks:
        _, real, padded = stack.feed().load(0, 1).counts.sum(axis=(0, 1))
        assert 0.85 < stack.real_share == pytest.approx(real / padded, abs=0.02)


def test_runs_share_a_stack_if_devices_would_otherwise_be_idle(backbone):
    runs = stages_of(backbone, 250, 4) + stages_of(backbone, 170, 4)
    assert grouped(runs)[1] == [[170], [250]]
    assert grouped(runs, devices=8)[1] == [[170, 250]]


@pytest.mark.parametrize(
    ("count", "devices", "most", "sizes"),
    [(15, 1, 10, [8, 7]), (60, 8, 50, [32, 28]), (20, 8, 12, [8, 8, 4]), (5, 8, 2, [2, 2, 1])],
)
def test_a_stack_is_cut_into_even_parts_that_fill_the_devices(
    backbone, count, devices, most, sizes
):
    whole = Stack([stage(backbone)] * count, jax.devices()[:devices])
    assert [len(part.stages) for part in cut(whole, most)] == sizes


@pytest.fixture
def card():
    """Stands for a GPU, as far as planning looks at one."""
    return type("Card", (), {"platform": "gpu"})()


def test_a_run_of_very_many_tokens_is_a_stack_of_its_own(backbone, card, monkeypatch):
    monkeypatch.setattr(Stack, "tokens", 2**20)
    monkeypatch.setattr(Stack, "mesh", make_mesh(jax.devices()[:1]))
    stacks = form_stacks(stages_of(backbone, 250, 2), Stack([], [card]), most=None)
    assert [len(stack.stages) for stack in stacks] == [1, 1]


@pytest.mark.parametrize(("every", "steps"), [(None, 32), (100, 25), (10, 10), (33, 17)])
def test_calls_share_out_the_steps_between_two_saves(backbone, card, monkeypatch, every, steps):
    monkeypatch.setattr(Stack, "mesh", make_mesh(jax.devices()[:1]))
    run = stage(backbone, steps=15_000)
    assert Stack([run], [card], checkpoint_every=every).steps_per_call == steps
