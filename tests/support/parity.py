"""Our outputs and gradients, beside those of transformers + peft."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxuda.data.batches.packing import Widths, fill_rows
from jaxuda.models.backbone import load_backbone
from jaxuda.models.peft import Params
from tests.support import tiny
from tests.support.compare import relative_error

TOLERANCE = 1e-4


def _batch(examples, widths, packed):
    if not packed:
        plan = [[index] for index in range(len(examples))]
        return fill_rows(examples, plan, Widths(*examples.longest()), len(plan))
    batch = tiny.pack(examples, widths, spare_rows=1)
    assert batch.input_segments.max(axis=1).astype(bool).sum() < len(examples)
    return batch


def _tuned(model, frozen, spread) -> Params:
    """A real model is moved only a little, as training would: far off, it is chaotic."""
    start, moved = model.init(frozen, 0), tiny.trained_params(model, frozen)
    if spread == 1 or model.peft == "none":
        return moved
    return jax.tree.map(lambda a, b: np.float32(a + spread * (b - a)), start, moved)


def assert_answers_match(
    pretrained,
    make_examples,
    tuning="ia3",
    dtype="float32",
    widths=(200, 64),
    packed=True,
    spread=1,
    **how,
):
    """Of a T5 or a decoder."""
    from benchmarks.speed.peer.models import Peer

    backbone = load_backbone(pretrained)
    model = dataclasses.replace(backbone.model, peft=tuning, lora_rank=3, lora_alpha=5.0, **how)
    params, examples = _tuned(model, backbone.frozen, spread), make_examples(backbone)
    batch = _batch(examples, widths, packed)

    def loss(params, frozen):
        readout = model.activations(frozen, params, batch).readout
        return model(frozen, params, batch).nll.mean(), readout.logits

    gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))
    (value, logits), grads = gradient(params, backbone.frozen)

    peer = Peer(pretrained.folder, params, lora_alpha=5.0, dtype=dtype)
    their_logits, their_nll = peer.logits_and_nll(examples)
    their_nll.mean().backward()
    for i, length in enumerate(examples.answers.lengths):
        ours = np.asarray(logits)[batch.answer_segments == i + 1]
        assert relative_error(ours, their_logits[i, :length].detach().numpy()) < TOLERANCE
    assert float(value) == pytest.approx(their_nll.mean().item(), rel=TOLERANCE)
    assert relative_error(grads, peer.tuning.grads()) < TOLERANCE


def _padded(sequences):
    import torch

    from benchmarks.speed.peer.models import padded

    return padded([torch.tensor(ids, dtype=torch.long) for ids in sequences], "cpu")


def assert_classes_match(
    pretrained, examples, tuning="none", width=64, packed=True, spread=1, token_types=None, **how
):
    """Of an encoder, as transformers' classifier of three labels."""
    import torch
    import transformers

    from benchmarks.speed.peer.models import Tuning

    backbone = load_backbone(pretrained)
    model = dataclasses.replace(backbone.model, peft=tuning, classes=3, lora_rank=3, **how)
    params, batch = _tuned(model, backbone.frozen, spread), _batch(examples, (width, 0), packed)

    def loss(params, frozen):
        outputs = model(frozen, params, batch)
        return outputs.nll.mean(), (model.encode(frozen, params, batch).states, outputs)

    grads, (states, outputs) = jax.jit(jax.grad(loss, has_aux=True))(params, backbone.frozen)

    kind = transformers.AutoModelForSequenceClassification
    theirs = kind.from_pretrained(pretrained.folder, num_labels=3).eval()
    outer = [one for one in theirs.children() if one is not theirs.base_model]
    linear = [x for one in outer for x in one.modules() if isinstance(x, torch.nn.Linear)]
    first, last = linear[0], linear[-1]
    layers = [(last, params["heads"]["0"]["layer_0"])]
    if not hasattr(theirs, "bert") and not hasattr(theirs, "head"):  # It would be random.
        layers.append((first, backbone.frozen["pooler"]))
    for layer, own in layers:
        layer.weight.data = torch.tensor(np.array(own["kernel"]).T)
        layer.bias.data = torch.tensor(np.array(own["bias"]))
    tuned = Tuning(theirs, params["encoders"]["0"])
    theirs.to(getattr(torch, model.dtype))

    inputs = _padded([examples.inputs[i] for i in range(len(examples))])
    inputs |= {} if token_types is None else {"token_type_ids": token_types}
    labels = torch.tensor(examples.values["label"], dtype=torch.long)
    reference = theirs(**inputs, labels=labels, output_hidden_states=True)
    reference.loss.backward()
    for i, length in enumerate(examples.inputs.lengths):
        ours = np.asarray(states)[batch.input_segments == i + 1]
        assert (
            relative_error(ours, reference.hidden_states[-1][i, :length].detach().numpy())
            < TOLERANCE
        )
    assert relative_error(outputs.scores, reference.logits.detach().numpy()) < TOLERANCE
    assert float(outputs.nll.mean()) == pytest.approx(reference.loss.item(), rel=TOLERANCE)
    assert relative_error(grads["encoders"]["0"], tuned.grads()) < TOLERANCE


def assert_masked_tokens_match(pretrained, corpus, tuning="lora", widths=(96, 24), spread=1):
    """Of an encoder, as transformers' masked language model."""
    import torch
    import transformers

    from benchmarks.speed.peer.models import Tuning

    backbone = load_backbone(pretrained)
    model = dataclasses.replace(backbone.model, peft=tuning, lora_rank=3)
    examples = corpus.draw(np.arange(len(corpus)), np.random.default_rng(0))
    params, batch = _tuned(model, backbone.frozen, spread), _batch(examples, widths, packed=True)

    def loss(params, frozen):
        return (nll := model(frozen, params, batch).nll).mean(), nll

    grads, nll = jax.jit(jax.grad(loss, has_aux=True))(params, backbone.frozen)

    theirs = transformers.AutoModelForMaskedLM.from_pretrained(pretrained.folder).eval()
    used = {name: x for name, x in params["encoders"]["0"].items() if name != "pooler"}
    tuned, rows = Tuning(theirs, used), [examples.inputs[i] for i in range(len(examples))]
    logits = theirs(**_padded([np.where(row < 0, -row - 1, row) for row in rows])).logits
    expected = [
        torch.nn.functional.cross_entropy(
            logits[i, np.flatnonzero(row < 0)], torch.tensor(corpus.texts[i][row < 0]).long()
        )
        for i, row in enumerate(rows)
    ]
    torch.stack(expected).mean().backward()
    assert relative_error(nll, np.array([x.item() for x in expected])) < TOLERANCE
    assert relative_error({x: grads["encoders"]["0"][x] for x in used}, tuned.grads()) < TOLERANCE
