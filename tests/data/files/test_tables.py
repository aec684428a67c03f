import csv
import json

import datasets
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxuda.data.files.tables import as_table, read_table
from jaxuda.errors import UsageError

AWKWARD = ["null", "NA", "None", "nan", "007", "1e3", "2024-01-05", "", " ", 'a "b", c', "x\ny"]
CELLS = st.sampled_from(AWKWARD) | st.text(" ,;'\"\\\n\r#aé1\u2028\x85", max_size=8)


def write(path, rows):
    if path.suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(path)
    elif path.suffix == ".jsonl":
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        path.write_text("".join(lines), encoding="utf-8")
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
@settings(max_examples=30)
@given(rows=st.lists(st.fixed_dictionaries({"text": CELLS, "label": CELLS}), min_size=1))
def test_every_cell_comes_back_as_written(tmp_path_factory, suffix, rows):
    path = write(tmp_path_factory.mktemp("table") / f"rows{suffix}", rows)
    if suffix in (".csv", ".tsv"):  # There, a row with nothing in it may count as a blank line.
        rows = [{"text": "", "label": "x"}, {"text": "x", "label": ""}, *rows]
        write(path, rows)
    assert read_table(path).columns == {key: [row[key] for row in rows] for key in rows[0]}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("cell", ["null", "NA", "None", "007", "2024-01-05"])
def test_a_column_that_looks_like_something_else_is_text(tmp_path, suffix, cell):
    path = write(tmp_path / f"odd [1] name{suffix}", [{"text": cell}] * 2)
    assert read_table(path).columns == {"text": [cell, cell]}


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.tsv", 'text\tlabel\n"so good\tx\nbad"\ty\n', ['"so good', 'bad"']),
        ("a.tsv", 'On\t3\tMay\nid\ttext\n1\t"so good\n2\tbad"\n', ['"so good', 'bad"']),
        ("a.csv", "\ufefftext,label\r\none,x\r\n\r\ntwo,y", ["one", "two"]),
        ("a.tsv", 'text\n"one\ntwo"\nthree\n', ["one\ntwo", "three"]),
        ("a.csv", "\ntext,label\none,x\n", ["one"]),
        ("a.csv", "text\none\n\ntwo\n", ["one", "", "two"]),
        ("a.csv", "text,label\n", []),
    ],
)
def test_no_row_is_lost_or_invented(tmp_path, name, content, texts):
    (tmp_path / name).write_bytes(content.encode())
    assert read_table(tmp_path / name).columns["text"] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\nfine,x\none, two,x\n", "line 3: 3 cells"),
        ("a.csv", b"text,label\nfine\n", "line 2: 1 cell,"),
        ("a.csv", b'text,label\n"open,x\nnext,y\n', "line 2"),
        ("a.csv", b"text,text\na,b\n", "two columns named 'text'"),
        ("a.csv", b"text\ncaf\xc3\xa9\ncaf\xc3", "line 3: this is not utf-8.*data.encoding"),
        ("a.csv", b"text\na\0b\n", "line 2: there is a NUL"),
        ("a.csv", b"", "is empty"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2"),
        ("a.jsonl", b'{"text": "a"}\n["a"]\n', "line 2"),
        ("a.json", b"[" * 200_000, "nested over Python's limit"),
        ("a.csv", b"text\n" + b"x" * 1_000_002, "line 2.*1,000,000 characters"),
        ("a.csv", b"Fine\nToo slow\nIt broke on day two\n", "a header.*data.header_row"),
        ("a.xlsx", b"not a workbook", "Cannot read"),
        ("a.parquet", b"not parquet", "Cannot read"),
        ("a.docx", b"", "Use one of: .csv"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_is_refused_by_place(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message) as error:
        read_table(tmp_path / name)
    assert name in str(error.value)


def test_tables_in_memory_agree(tmp_path):
    columns = {"text": ["a", "b"], "label": ["yes", "no"]}
    coded = datasets.Dataset.from_dict(columns).class_encode_column("label")
    coded.to_parquet(tmp_path / "coded.parquet")
    forms = [
        columns,
        pd.DataFrame(columns, index=[7, 3]),
        pd.DataFrame(columns).to_dict(),
        coded,
        coded.with_format("numpy"),
        coded.select([1, 0]).select([1, 0]),
        tmp_path / "coded.parquet",
        [("a", "yes"), ("b", "no")],
        [{"text": "a", "label": "yes"}, {"label": "no", "text": "b"}],
    ]
    for form in forms:
        assert as_table(form, "source", ["text", "label"]).columns == columns


@pytest.mark.parametrize(
    "form", [{"text": "hello"}, {"text": ["a"], "label": []}, pd.DataFrame(columns=["a", "a"]), 3]
)
def test_what_is_no_table_is_refused(form):
    with pytest.raises(UsageError, match="source"):
        as_table(form, "source", ["text", "label"])


def test_a_lone_line_of_json_is_a_row_whatever_lists_it_holds(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"msg": "It broke", "ents": [{"text": "x"}, {"text": "y"}]}')
    assert read_table(tmp_path / "a.jsonl").columns["msg"] == ["It broke"]
