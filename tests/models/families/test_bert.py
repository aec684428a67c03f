"""BERT's own files and pairs. test_encoders.py has what all encoders share."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict
from huggingface_hub import hf_hub_download

from jaxuda.data.text.codecs import HeadCodec
from jaxuda.models.backbone import load_backbone
from jaxuda.models.classifiers import Ensemble
from jaxuda.models.families.bert import FAMILY, hugging_face_name
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny, tiny_bert
from tests.support.parity import assert_classes_match
from tests.support.saved import saved_by_transformers, tokenizer_in

REAL = [name for name in FAMILY.presets if "large" not in name]
TEXTS = [*tiny.reviews("concerts").text[:6], "Café WÖRDS, 東京 #tag"]


def test_pairs_get_the_tokens_and_token_types_of_transformers(tmp_path):
    import transformers

    pretrained = saved_by_transformers("bert", tmp_path)
    pairs = [("good", "the garden was"), ("was " * 20, "bad"), ("a", "b " * 20), ("loud", "fair")]
    examples = HeadCodec(tokenizer_in(tmp_path, "bert"), "abc", 12).labelled(pairs, "abca")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        pairs, truncation=True, max_length=12, padding=True, return_tensors="pt"
    )
    assert examples.inputs.tokens.tolist() == theirs.input_ids[theirs.input_ids > 0].tolist()
    assert_classes_match(pretrained, examples, token_types=theirs.token_type_ids)


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_real_checkpoints(name):
    pretrained = find_pretrained(name)
    assert load_backbone(pretrained).model.config == FAMILY.presets[name]
    codec = HeadCodec(tokenizer_in(pretrained.folder, "bert"), "abc", 64)
    assert_classes_match(pretrained, codec.labelled(TEXTS, "abcabca"))


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.txt"])
def test_real_tokenizers_match_transformers(tmp_path, name, file):
    import transformers

    shutil.copy(hf_hub_download(name, file), tmp_path)
    ours, _ = HeadCodec(tokenizer_in(tmp_path, "bert"), "ab", 12).inputs(TEXTS)
    theirs = transformers.AutoTokenizer.from_pretrained(name)(TEXTS, truncation=True, max_length=12)
    assert [ours[i].tolist() for i in range(len(TEXTS))] == theirs.input_ids


def test_text_never_becomes_a_control_token_and_case_follows_the_settings(tmp_path):
    tiny_bert.write_tokenizer(tmp_path)
    [control, upper] = tokenizer_in(tmp_path, "bert").sequences(["[SEP] [MASK] [PAD]", "GOOD"])
    assert min(control) > 4
    assert upper == [tiny_bert.PIECES.index("good")]
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert tokenizer_in(tmp_path, "bert").sequences(["GOOD"]) == [[1]]


def test_old_names_flax_files_and_a_missing_pooler(bert_folder, tmp_path):
    expected = load_backbone(find_pretrained(str(bert_folder))).frozen
    shutil.copytree(bert_folder, tmp_path, dirs_exist_ok=True)
    old = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in safetensors.numpy.load_file(bert_folder / "model.safetensors").items()
        if "pooler" not in name
    }
    safetensors.numpy.save_file(old, tmp_path / "model.safetensors")
    identity = {"pooler": {"kernel": np.eye(16), "bias": np.zeros(16)}}
    found = load_backbone(find_pretrained(str(tmp_path))).frozen
    jax.tree.map(np.testing.assert_array_equal, found, expected | identity)

    (tmp_path / "model.safetensors").unlink()
    flax = {
        ("bert", *hugging_face_name(path).split(".")[:-1], path[-1]): np.asarray(x)
        for path, x in flatten_dict(expected).items()
    }
    packed = serialization.msgpack_serialize(unflatten_dict(flax))
    (tmp_path / "flax_model.msgpack").write_bytes(packed)
    found = load_backbone(find_pretrained(str(tmp_path))).frozen
    jax.tree.map(np.testing.assert_array_equal, found, expected)


@pytest.mark.parametrize(
    ("heads", "options", "expected"),
    [
        # One sure head outweighs two unsure ones in a mean, and not in a vote.
        ([[0.01, 0.99], [0.6, 0.4], [0.6, 0.4]], {}, 1),
        ([[0.01, 0.99], [0.6, 0.4], [0.6, 0.4]], {"majority": True}, 0),
        ([[0.01, 0.99], [0.6, 0.4], [0.6, 0.4]], {"weights": (0.02, 0.49, 0.49)}, 0),
        ([[0.6, 0.4], [0.1, 0.9]], {"majority": True}, 1),
    ],
)
def test_how_an_ensemble_decides(bert, heads, options, expected):
    model = dataclasses.replace(bert.model, ensemble=Ensemble((0,) * len(heads), **options))
    params = model.init(bert.frozen, 0)
    for index, probabilities in enumerate(heads):
        layer = {"kernel": np.zeros((16, 2)), "bias": np.log(probabilities)}
        params["heads"][str(index)] = {"layer_0": layer}
    batch = tiny.pack(tiny_bert.random_examples(1), (32, 0))
    [log_probabilities] = jax.jit(model.predict)(bert.frozen, params, batch)[1]
    assert log_probabilities.argmax() == expected
    assert np.exp(log_probabilities).sum() == pytest.approx(1)
