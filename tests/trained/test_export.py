"""Exports, loaded in PyTorch by a fresh process that cannot import JAX or jaxuda."""

import json

import numpy as np
import pytest

import jaxuda
from jaxuda.models.backbone import load_backbone
from jaxuda.models.classifiers import Ensemble
from tests.support import tiny_bert
from tests.support.exports import FOREIGN, LABELS, classifier, in_pytorch
from tests.support.saved import DECODERS, ENCODERS, saved_by_transformers
from tests.support.sentence_folders import as_sentence_model

TEXTS = [
    "It broke on the second day.",
    "",
    "a </s> [SEP] <|endoftext|> <|im_end|> {text} Pan",
    "the lid " * 60,
]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))
LORA, FULL = {"peft": "lora", "lora_rank": 3, "lora_alpha": 5}, {"peft": "none"}
BOTTLENECKS, HEAD, TANH = {"peft": "adapter"}, {"classifier": "head"}, {"head": "tanh"}


def assert_exports_agree(cases, tmp_path):
    """Each case is a backbone, its `model.` keys, and any more arguments of `classifier`."""
    import transformers

    asked, ours = [], []
    for index, (backbone, keys, more) in enumerate(cases):
        model, texts = classifier(backbone, keys, **more), PAIRS if more.get("pairs") else TEXTS
        model.export(folder := tmp_path / f"export{index}")
        asked.append((folder, texts))
        ours.append(model.predict_proba(texts))
    found = in_pytorch(asked, HF_HUB_OFFLINE="1")
    for (backbone, *case), expected, (theirs, tokens) in zip(cases, ours, found, strict=True):
        np.testing.assert_allclose(theirs, expected, atol=1e-4, err_msg=f"{backbone.name} {case}")
        assert (
            tokens == transformers.AutoTokenizer.from_pretrained(backbone.name)(FOREIGN).input_ids
        )


def saved(family, tmp_path, *kind, **shape):
    return load_backbone(saved_by_transformers(family, tmp_path / family, *kind, **shape))


@pytest.mark.slow
def test_each_family_gives_the_same_probabilities_in_pytorch(backbone, gpt2, bert, tmp_path):
    cases = [(one, keys, {}) for one in (backbone, gpt2, bert) for keys in ({}, LORA, FULL)]
    cases += [(backbone, HEAD, {}), (gpt2, HEAD, {}), (backbone, BOTTLENECKS, {"pairs": True})]
    cases += [(bert, TANH | FULL, {"pairs": True}), (bert, TANH, {}), (bert, BOTTLENECKS, {})]
    one = {family: saved(family, tmp_path) for family in (*ENCODERS[1:], *DECODERS)}
    cases += [
        (one["roberta"], FULL, {"pairs": True}),
        (one["roberta"], TANH, {}),
        (one["xlm-roberta"], LORA, {}),
        (one["mpnet"], {}, {"pairs": True}),
        (one["distilbert"], LORA, {}),
        (one["distilbert"], TANH | FULL, {}),
        (one["modernbert"], {}, {}),
        (one["modernbert"], TANH | BOTTLENECKS, {}),
        (one["llama"], FULL, {}),
        (one["mistral"], LORA, {"pairs": True}),
        (one["qwen2"], HEAD | {"pooling": "last"}, {}),
        (one["qwen3"], {}, {}),
    ]
    assert_exports_agree(cases, tmp_path)


@pytest.mark.slow
def test_ensembles_poolings_and_odd_checkpoints_do_too(bert, tmp_path):
    earlier = {"num_labels": 5, "problem_type": "multi_label_classification"}
    tuned = saved("bert", tmp_path, "BertForSequenceClassification", **earlier)
    modern = saved(
        "modernbert", tmp_path, "ModernBertForSequenceClassification", norm_bias=True, **earlier
    )
    (japanese := tmp_path / "japanese").mkdir()
    cases = [
        (bert, TANH | FULL, {"ensemble": Ensemble((0, 1, 0), majority=True)}),
        (modern, BOTTLENECKS, {"ensemble": Ensemble((0, 1), (0.2, 0.8))}),
        (bert, {}, {"ensemble": Ensemble((0, 0))}),
        (tuned, {}, {}),
        (tuned, FULL, {}),
        (modern, FULL | {"pooling": "max", "prefix": "fair "}, {}),
        (load_backbone(tiny_bert.japanese(japanese)), {}, {}),
    ]
    for family, mode in {"mpnet": "mean_sqrt_len_tokens", "qwen3": "weightedmean"}.items():
        folder = saved_by_transformers(family, tmp_path / family).folder
        pretrained = as_sentence_model(folder, mode, "Query: ", pools_prefix=False, lowercase=True)
        cases.append((load_backbone(pretrained), {}, {}))
    assert_exports_agree(cases, tmp_path)

    config = json.loads((tmp_path / "export4/config.json").read_text())
    assert ([*config["id2label"].values()], config.get("problem_type")) == (LABELS, None)
    assert "id2label" not in json.loads((tmp_path / "export5/config.json").read_text())
    assert "3 heads on 2 encoders. They vote" in (tmp_path / "export0/README.md").read_text()


def test_nothing_is_overwritten_and_names_stay_text(bert, tmp_path):
    classifier(bert, {}).export(tmp_path)
    assert "Source `` `a`<b> ``" in (tmp_path / "README.md").read_text()
    with pytest.raises(jaxuda.UsageError, match="not empty"):
        classifier(bert, {}).export(tmp_path)


def test_a_cased_tokenizer_with_no_settings_stays_cased(tmp_path):
    import transformers
    from tokenizers.implementations import BertWordPieceTokenizer

    from jaxuda.models.pretrained.hub import find_pretrained

    tiny_bert.write_model(tmp_path)
    cased = BertWordPieceTokenizer(str(tmp_path / "vocab.txt"), lowercase=False)
    cased.save(str(tmp_path / "tokenizer.json"))
    classifier(load_backbone(find_pretrained(str(tmp_path))), FULL).export(tmp_path / "out")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert theirs("Good goód good").input_ids == cased.encode("Good goód good").ids
