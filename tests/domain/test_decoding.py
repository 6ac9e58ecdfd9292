import gzip
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.domain.decoding import decode
from turnlog.domain.strategy.id_list import read_ids

# The library's own first choice is wrong for most of these in some encoding.
SHORT = ["Hi", "?", "½ cup", "→ x", "café", "Grüße\n", "5 µm, 3 €", "\x1b[0m", "# coding: cp1252\nx = 'é'"]


@settings(max_examples=300, derandomize=True)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf_8_is_always_read_as_utf_8(text):
    assert decode(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_short_text_in_any_script(encoding):
    texts = ["", *SHORT, "→", "日本語", "привет", "🐈"]
    assert [decode(text.encode(encoding)) for text in texts] == texts


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
def test_western_text_needs_no_byte_order_mark(encoding):
    texts = [text for text in SHORT if "→" not in text]
    assert [decode(text.encode(encoding)) for text in texts] == texts


def test_one_accent_far_into_a_long_file_decides_its_encoding():
    text = "plain words\n" * 5_000 + "café\n" + "plain words\n" * 777
    assert decode(text.encode()) == decode(text.encode("cp1252")) == text


def test_bytes_that_fit_no_encoding_are_refused():
    with pytest.raises(UnicodeError):
        decode(gzip.compress(random.Random(0).randbytes(2_000), mtime=0))


def test_other_bytes_are_never_taken_for_utf_16():
    assert decode("Déjà".encode("cp1252")) == "Déjà"
    with pytest.raises(UnicodeError):
        decode("Ça reçu".encode("mac_roman") + b"!")


@pytest.mark.parametrize(("note", "encoding"), [("reçu", "mac_roman"), ("キナーゼ", "shift_jis"), ("киназа", "cp1251")])
@pytest.mark.parametrize("padding", ["", " "])
def test_ids_are_read_whatever_encoding_the_other_columns_have(note, encoding, padding):
    table = f"gene_id,note\nBRAF,{note}{padding}\nPTEN,x\n"
    assert read_ids(table.encode(encoding), "list.csv").ids == ["BRAF", "PTEN"]


def test_a_stray_byte_does_not_change_windows_punctuation_in_ids():
    assert read_ids(b"gene_id,note\nHLA\x96A,re\x81u\nPTEN\xa0,x\x85y\n", "list.csv").ids == ["HLA-A", "PTEN"]


def test_a_byte_order_mark_is_dropped_though_a_later_editor_wrote_windows_1252():
    assert decode(b"\xef\xbb\xbfcaf\xe9") == "café"
