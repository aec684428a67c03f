"""A real checkpoint of each family, beside transformers + peft and sentence-transformers.

`make test-models` runs these. Each is downloaded by name, as a user's would be.
"""

import json

import jax
import numpy as np
import pytest

from jaxuda.config.freeze import freeze
from jaxuda.data.text.codecs import HeadCodec
from jaxuda.data.text.masked_tokens import masked_tokens
from jaxuda.data.text.word_ranking import Ranking
from jaxuda.models.assembly import build_classifier
from jaxuda.models.backbone import PRESETS, load_backbone
from jaxuda.models.pretrained.checkpoint import read_config
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import parity, tiny
from tests.support.compare import relative_error
from tests.support.exports import FOREIGN, in_pytorch
from tests.support.processes import python

pytestmark = pytest.mark.models

ROBERTA, XLM = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
DISTILBERT, MODERNBERT = "distilbert/distilbert-base-uncased", "answerdotai/ModernBERT-base"
MPNET, SMOL = "sentence-transformers/all-mpnet-base-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
REVIEWS = list(tiny.reviews("concerts").text)
TEXTS = [*REVIEWS[:2], *FOREIGN, " ".join(REVIEWS[2:12])]  # The last is longer than any window.
SPREAD = 0.05


@pytest.mark.parametrize(
    ("name", "tuning"),
    [(ROBERTA, "lora"), (XLM, "ia3"), (DISTILBERT, "none"), (MPNET, "ia3"), (MODERNBERT, "lora")],
)
def test_an_encoder(name, tuning):
    pretrained = find_pretrained(name)
    assert read_config(pretrained) == PRESETS[name]
    examples = HeadCodec(pretrained.tokenizer(), "abc", 150).labelled(TEXTS, "abcabc")
    # In float32, PyTorch's own gradients of ModernBERT are 1e-4 from the exact ones.
    dtype = "float64" if name == MODERNBERT else "float32"
    with jax.enable_x64(dtype == "float64"):
        parity.assert_classes_match(pretrained, examples, tuning, 152, spread=SPREAD, dtype=dtype)
    if name != MPNET:
        corpus = masked_tokens(TEXTS[:4], pretrained.tokenizer(), 0.15, 48, Ranking())
        parity.assert_masked_tokens_match(pretrained, corpus, tuning, spread=SPREAD)


@pytest.mark.parametrize("name", [SMOL])
def test_a_decoder_is_asked_through_its_chat_template(name):
    import transformers

    pretrained, labels = find_pretrained(name), ["bad", "very good"]
    theirs = transformers.AutoTokenizer.from_pretrained(name)

    def examples(backbone):
        assert backbone.model.config == PRESETS[name]
        config = freeze({"prompt.template": "{text} Good or bad?"})
        found = build_classifier(backbone, config, labels)[1].labelled(TEXTS[:4], labels * 2)
        for i, text in enumerate(TEXTS[:4]):
            turns = [{"role": "user", "content": f"{text} Good or bad?"}]
            turns += [{"role": "assistant", "content": labels[i % 2]}]
            whole = theirs.apply_chat_template(turns).input_ids
            assert [*found.inputs[i], *found.answers[i]] == whole[:-1]  # All but its line's end.
        return found

    parity.assert_answers_match(pretrained, examples, "lora", widths=(128, 8), spread=SPREAD)


@pytest.mark.parametrize("name", [MPNET, "sentence-transformers/all-MiniLM-L6-v2"])
def test_sentence_vectors(name):
    from sentence_transformers import SentenceTransformer

    backbone = load_backbone(find_pretrained(name))
    model, codec = build_classifier(backbone, freeze({}), "ab")
    batch = tiny.pack(codec.unlabelled(TEXTS), (256, 0))
    ours = jax.jit(model)(backbone.frozen, model.init(backbone.frozen, 0), batch).features
    assert relative_error(ours, SentenceTransformer(name).encode(TEXTS)) < parity.TOLERANCE


_EXPORTING = """
import json, sys
from jaxuda.models.backbone import load_backbone
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support.exports import classifier
name, keys, texts, folder = json.loads(sys.argv[1])
model = classifier(load_backbone(find_pretrained(name)), keys, spread=0.02)
model.export(folder)
print(json.dumps(model.predict_proba(texts).tolist()))
"""


@pytest.mark.parametrize(
    ("name", "tuning"),
    [
        (ROBERTA, "ia3"),
        (XLM, "lora"),
        (DISTILBERT, "none"),
        (MPNET, "lora"),
        (MODERNBERT, "ia3"),
        (SMOL, "ia3"),
        ("google-bert/bert-base-cased", "lora"),
    ],
)
def test_an_export_from_an_empty_cache(name, tuning, tmp_path):
    import transformers

    cache, folder, texts = {"HF_HUB_CACHE": str(tmp_path / "hub")}, tmp_path / "out", TEXTS[1:]
    given = json.dumps([name, {"peft": tuning}, texts, str(folder)])
    done = python("-c", _EXPORTING, given, **cache)
    assert done.returncode == 0, done.stderr
    [(theirs, tokens)] = in_pytorch([(folder, texts)], **cache)
    np.testing.assert_allclose(theirs, json.loads(done.stdout), atol=1e-3)
    assert np.ptp(theirs, axis=0).max() > 1e-2
    assert tokens == transformers.AutoTokenizer.from_pretrained(name)(FOREIGN).input_ids
