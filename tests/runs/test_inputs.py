"""One command reads each file once, tokenises each text once and loads its backbone once."""

from collections import Counter

import pandas as pd
import pytest

import jaxuda
from jaxuda.data.files import tables
from jaxuda.data.text.tokenizer import Tokenizer
from jaxuda.models import backbone
from jaxuda.models.pretrained import hub
from tests.support.processes import adapt_flags


@pytest.fixture
def counts(monkeypatch):
    found = Counter()

    def count(owner, name, keys):
        real = getattr(owner, name)

        def counting(*given):
            found.update(keys(*given))
            return real(*given)

        monkeypatch.setattr(owner, name, counting)

    count(tables, "read_rows", lambda place, _: [str(place)])
    count(hub, "load_tokenizer", lambda *_: ["the tokenizer"])
    count(backbone, "read_weights", lambda *_: ["the weights"])
    for name in ("encode", "sequences"):
        count(Tokenizer, name, lambda _, texts: texts)
    return found


@pytest.mark.parametrize("by_command", [True, False])
def test_adapt_does_each_once(settings, bert_folder, files, counts, command, tmp_path, by_command):
    keys = settings | {"method": "auto", "model.name": str(bert_folder)}
    if by_command:
        assert command(*adapt_flags(keys, tmp_path))[0] == 0
    else:
        jaxuda.adapt(*files, config=keys)
    texts = [text for path in files for text in pd.read_csv(path).text]
    assert counts == Counter({*map(str, files), "the tokenizer", "the weights", *texts})
