import json
import shutil
import sys

import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from tokenizers.implementations import BertWordPieceTokenizer

from jaxuda.config.schema import ModelConfig
from jaxuda.errors import UsageError
from jaxuda.models.backbone import abstract_backbone
from jaxuda.models.pretrained.hub import find_pretrained
from tests.support import tiny, tiny_bert
from tests.support.saved import tokenizer_in

TEXTS = [*tiny.reviews("concerts").text, "  two  spaces\tand\nmore ", "Café ﬁne №5", ""]
CONTROL = "a </s> b<pad> <extra_id_0> <extra_id_99>"


def test_a_sentencepiece_file_alone_gives_sentencepieces_ids(tiny_folder, tokenizer):
    reference = sentencepiece.SentencePieceProcessor(str(tiny_folder / "spiece.model"))
    assert [encoding.ids for encoding in tokenizer.encode(TEXTS)] == reference.encode(TEXTS)
    assert tokenizer.sentinels == list(range(699, 599, -1))


def test_text_never_becomes_a_control_token(tokenizer):
    assert not {0, tokenizer.end, *tokenizer.sentinels} & set(tokenizer.ids(CONTROL))


@pytest.mark.parametrize(
    ("settings", "vocabulary_only", "word"),
    [
        (None, False, "[UNK]"),
        ({"tokenizer_class": "BertTokenizer"}, False, "[UNK]"),  # As in an export.
        ({"do_lower_case": True, "model_max_length": 9}, False, "good"),
        ({"do_lower_case": True, "model_max_length": 9}, True, "[UNK]"),
    ],
)
def test_a_cased_json_gives_way_only_to_real_settings_and_never_if_read_alone(
    tmp_path, settings, vocabulary_only, word
):
    tiny_bert.write_model(tmp_path)
    cased = BertWordPieceTokenizer(str(tmp_path / "vocab.txt"), lowercase=False)
    cased.save(str(tmp_path / "tokenizer.json"))
    if settings:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    backbone = abstract_backbone(
        find_pretrained(str(tmp_path)), ModelConfig(), "cpu", vocabulary_only
    )
    assert backbone.tokenizer.ids("GOOD") == [tiny_bert.PIECES.index(word)]


def test_an_added_word_is_one_token(tmp_path):
    tiny_bert.write_model(tmp_path, vocab_size=len(tiny_bert.PIECES) + 1)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"airfryer": len(tiny_bert.PIECES)}))
    assert tokenizer_in(tmp_path, "bert").ids("an airfryer")[-1:] == [len(tiny_bert.PIECES)]


def test_a_tokenizer_that_runs_in_python_gives_its_tokens_or_says_what_it_needs(
    tmp_path, monkeypatch
):
    import transformers

    ours, text = tiny_bert.japanese(tmp_path).tokenizer(), "寿司 が 好き"
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert theirs.tokenize(text) == text.split()
    assert [*ours.opening, *ours.ids(text), *ours.closing] == theirs(text).input_ids
    assert ours.end not in ours.ids("a [SEP] b")
    monkeypatch.setitem(sys.modules, "fugashi", None)
    with pytest.raises(UsageError, match="install fugashi"):
        tiny_bert.japanese(tmp_path, word_tokenizer_type="mecab").tokenizer()


def test_a_padding_token_that_the_model_lacks_does_no_harm(gpt2, gpt2_folder, tmp_path):
    folder = shutil.copytree(gpt2_folder, tmp_path / "padded")
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    padded = tokenizer_in(folder, "gpt2")
    assert (padded.size, padded.ids(CONTROL)) == (gpt2.tokenizer.size, gpt2.tokenizer.ids(CONTROL))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
@pytest.mark.parametrize("file", ["tokenizer.json", "spiece.model"])
def test_real_tokenizers_match_transformers(tmp_path, name, file):
    import transformers

    shutil.copy(hf_hub_download(name, file), tmp_path)
    ours, theirs = tokenizer_in(tmp_path, "t5"), transformers.AutoTokenizer.from_pretrained(name)
    assert [[*e.ids, ours.end] for e in ours.encode(TEXTS)] == theirs(TEXTS).input_ids
    assert ours.sentinels == theirs.convert_tokens_to_ids([f"<extra_id_{n}>" for n in range(100)])
    assert not {0, ours.end, *ours.sentinels} & set(ours.ids(CONTROL))
