"""From a user's bytes to text."""

import pytest

from jaxuda.config.freeze import freeze
from jaxuda.data.files.reading import ReadOptions
from jaxuda.data.files.tables import read_table
from jaxuda.errors import UsageError

RUSSIAN = ["Чайник быстро закипает, и ручка не греется.", "Крышка сломалась через неделю."]
JAPANESE = ["お湯がすぐに沸いて、とても便利です。", "一週間で蓋が壊れてしまいました。"]
GERMAN = ["Die Tür schließt schön leise, für 9 € ein Glück.", "Völlig überteuert, größer wäre gut."]


def read(path, texts, saved_as, **options):
    path.write_bytes("".join(f"{text}\n" for text in texts).encode(saved_as))
    table = read_table(path, ReadOptions(**options))
    return table.columns["text"], " ".join(table.notes)


@pytest.mark.parametrize(
    ("texts", "encoding"),
    [
        (RUSSIAN, "cp1251"),
        (RUSSIAN, "koi8-r"),
        (JAPANESE, "cp932"),
        (GERMAN, "cp1252"),
        (GERMAN, "utf-16"),
        (GERMAN, "utf-16-le"),
    ],
)
def test_an_encoding_is_detected_and_named(tmp_path, texts, encoding):
    found, notes = read(tmp_path / "a.txt", texts * 5, encoding)
    assert found == texts * 5
    assert f"is read as {encoding}." in notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("texts", [RUSSIAN, ["é"], ["plain"], ["+AGE-+AGI- ~{<:Ky2;S{#,~}"]])
def test_utf_8_needs_no_note(tmp_path, texts, encoding):
    assert read(tmp_path / "a.txt", texts, encoding) == (texts, "")


@pytest.mark.parametrize(("texts", "encoding"), [(RUSSIAN, "utf-8"), (GERMAN, "cp1252")])
def test_the_whole_file_decides(tmp_path, texts, encoding):
    texts = ["The lid fits and the handle stays cool."] * 30_000 + texts * 5
    assert read(tmp_path / "a.txt", texts, encoding)[0] == texts


def test_the_key_overrides_it_and_leaves_a_unicode_file_alone(tmp_path):
    for saved_as in ("cp852", "utf-8", "utf-16"):
        assert read(tmp_path / "a.txt", ["5 Kč"], saved_as, encoding="cp852")[0] == ["5 Kč"]


def test_a_wrong_key_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"line 1: this is not ascii.*data\.encoding"):
        read(tmp_path / "a.txt", GERMAN, "cp1252", encoding="ascii")
    with pytest.raises(UsageError, match=r"data\.encoding is 'latin-99'"):
        freeze({"data.encoding": "latin-99"})


def test_a_damaged_byte_gets_a_note_and_the_key_finds_its_line(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("é\n".encode() * 9000 + b"\xe9\n")
    assert "If that garbles it" in read_table(path).notes[0]
    with pytest.raises(UsageError, match="line 9001: this is not utf-8"):
        read_table(path, ReadOptions(encoding="utf-8"))
