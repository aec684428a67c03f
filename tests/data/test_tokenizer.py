import shutil

import pytest
import sentencepiece
from huggingface_hub import hf_hub_download

from jaxuda.data.unigram import load_unigram
from tests.support import tiny

TEXTS = [*tiny.reviews("concerts").text, "  two  spaces\tand\nmore ", "Café ﬁne №5", ""]
CONTROL = "a </s> b<pad> <extra_id_0> <extra_id_99>"


def test_a_sentencepiece_file_alone_gives_sentencepieces_ids(tiny_folder, tokenizer):
    reference = sentencepiece.SentencePieceProcessor(str(tiny_folder / "spiece.model"))
    assert [encoding.ids for encoding in tokenizer.encode(TEXTS)] == reference.encode(TEXTS)
    assert tokenizer.sentinels == list(range(699, 599, -1))


def test_text_never_becomes_a_control_token(tokenizer):
    assert not {0, tokenizer.end, *tokenizer.sentinels} & set(tokenizer.ids(CONTROL))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
@pytest.mark.parametrize("file", ["tokenizer.json", "spiece.model"])
def test_real_tokenizers_match_transformers(tmp_path, name, file):
    import transformers

    shutil.copy(hf_hub_download(name, file), tmp_path)
    ours, theirs = load_unigram(tmp_path), transformers.AutoTokenizer.from_pretrained(name)
    assert [[*e.ids, ours.end] for e in ours.encode(TEXTS)] == theirs(TEXTS).input_ids
    assert ours.sentinels == theirs.convert_tokens_to_ids([f"<extra_id_{n}>" for n in range(100)])
    assert not {0, ours.end, *ours.sentinels} & set(ours.ids(CONTROL))
