"""GPT-2's files and tokenizer."""

import json
import shutil

import jax
import numpy as np
import pytest
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict
from huggingface_hub import hf_hub_download

from jaxuda.data.text.codecs import PromptCodec
from jaxuda.data.text.masking import next_token_examples
from jaxuda.errors import UsageError
from jaxuda.models.backbone import load_backbone
from jaxuda.models.families.gpt2 import hugging_face_name
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support.saved import tokenizer_in

TEXTS = ["It  boils, fast!", " Café 東京 🙂\nnext", "it's 100% so"]


@pytest.mark.slow
@pytest.mark.parametrize("files", [["tokenizer.json"], ["vocab.json", "merges.txt"]])
def test_the_real_tokenizer_matches_transformers(tmp_path, files):
    import transformers

    for file in files:
        shutil.copy(hf_hub_download("distilbert/distilgpt2", file), tmp_path)
    ours = tokenizer_in(tmp_path, "gpt2")
    theirs = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    assert ours.sequences(TEXTS) == theirs(TEXTS).input_ids
    assert ours.end == theirs.eos_token_id
    assert ours.end not in ours.ids("a<|endoftext|>b")


@pytest.mark.parametrize(
    ("template", "whole"),
    [("{text} Is it?", "ok Is it? the end"), ("{text} A: ", "ok A: the end"), ("{text}\n", None)],
)
def test_a_label_is_tokenised_as_it_follows_the_prompt(gpt2, template, whole):
    tokenizer = gpt2.tokenizer
    examples = PromptCodec(tokenizer, ["the end", "a"], template, {}, 32).labelled(
        ["ok"], ["the end"]
    )
    expected = [tokenizer.end, *tokenizer.ids(whole or "ok\nthe end"), tokenizer.end]
    assert [*examples.inputs[0], *examples.answers[0]] == expected


def test_no_text_gives_the_end_token_and_none_is_empty(gpt2):
    tokens, _ = PromptCodec(gpt2.tokenizer, "ab", "{text}", {}, 32).inputs(["", "<|endoftext|>"])
    assert list(tokens[0]) == [gpt2.tokenizer.end]
    assert gpt2.tokenizer.end not in tokens[1][1:]


def test_next_token_prediction_scores_the_whole_text(gpt2):
    tokenizer = gpt2.tokenizer
    examples = next_token_examples(["it is", "", "so " * 30], tokenizer, 10)
    assert [list(examples.inputs[i]) for i in range(len(examples))] == [[tokenizer.end]] * 2
    assert list(examples.answers[0]) == [*tokenizer.ids("it is"), tokenizer.end]
    assert list(examples.answers[1]) == tokenizer.ids("so " * 30)[:9]


def test_flax_files_hold_kernels_transposed(gpt2, gpt2_folder, tmp_path):
    shutil.copytree(gpt2_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").unlink()
    flax = {
        ("transformer", *hugging_face_name(path).split(".")[:-1], path[-1]): np.asarray(
            x.T if path[-1] == "kernel" else x
        )
        for path, x in flatten_dict(gpt2.frozen).items()
    }
    packed = serialization.msgpack_serialize(unflatten_dict(flax))
    (tmp_path / "flax_model.msgpack").write_bytes(packed)
    found = load_backbone(find_pretrained(str(tmp_path))).frozen
    jax.tree.map(np.testing.assert_array_equal, found, gpt2.frozen)


def test_an_unusual_or_incomplete_model_is_refused(gpt2_folder, tmp_path):
    shutil.copytree(gpt2_folder, tmp_path, dirs_exist_ok=True)
    raw = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(raw | {"scale_attn_weights": False}))
    with pytest.raises(UsageError, match="scale_attn_weights=False"):
        load_backbone(find_pretrained(str(tmp_path)))
    (tmp_path / "merges.txt").unlink()
    with pytest.raises(UsageError, match=r"needs merges\.txt"):
        find_pretrained(str(tmp_path))
