import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.errors import InvalidInputError
from turnlog.domain.search import Search, fold, words_of

MIXED = st.text("aAéÉe\u0301ßİıσςΣяЁ가각かが’'% \n\u00ad１", max_size=30)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("resume", "Résumé"),
        ("résumé", "RESUME"),
        ("strasse", "Straße"),
        ("lodz", "Łódź"),
        ("istanbul", "İSTANBUL"),
        ("οδος", "ΟΔΌΣ"),
        ("елка", "Ёлка"),
        ("viet", "Việt"),
        ("don't", "don’t"),
        ("3-5", "3–5"),
        ("abc123", "ＡＢＣ１２３"),
        ("ガイド", "ｶﾞｲﾄﾞ"),
        ("한국", unicodedata.normalize("NFD", "한국어")),
        ("office", "oﬃ\u00adce"),
        ("محمد", "مُحَمَّد"),
        ("❤", "❤️"),
        ("東京", "来週東京へ"),
        ("ㅠㅠ", "ㅋㅋㅠㅠ"),
        ("کتاب 123", "كتاب ١٢٣"),
    ],
)
def test_a_word_is_found_however_it_is_typed(typed, stored):
    assert Search(typed).finds(stored)


@pytest.mark.parametrize(
    ("typed", "stored"), [("가", "각"), ("か", "が"), ("कम", "काम"), ("15%", "150"), ("a b", "a"), ("\u200b", "any")]
)
def test_another_word_is_not(typed, stored):
    assert not Search(typed).finds(stored)


def test_every_case_of_a_letter_is_the_same_letter():
    for letter in map(chr, range(sys.maxunicode + 1)):
        if letter.lower() != letter or letter.upper() != letter:
            assert fold(letter) == fold(letter.lower()) == fold(letter.upper()), letter


@given(MIXED, MIXED, MIXED)
def test_any_part_of_a_text_is_found_in_its_words_and_quoted(before, part, after):
    text = "x " * 3_000 + before + part + after + " y" * 200
    search = Search(unicodedata.normalize("NFD", part.upper()) if words_of(part) else "")
    assert search.finds(words_of(text))
    if search:
        assert search.words[0] in fold(search.excerpt(["", text]))


def test_a_search_with_no_words_finds_everything_and_quotes_nothing():
    assert not Search(" \n") and Search(None).finds("text") and Search("").excerpt(["text"]) is None
    with pytest.raises(InvalidInputError, match="not int"):
        Search(7)


def test_an_excerpt_starts_near_its_word_and_reads_no_text_after_one_with_all():
    def texts():
        yield "Hello, I ordered a pair of blue shoes last week and they are too small. Can I have a refund?"
        raise AssertionError("It read on.")

    assert Search("refund").excerpt(texts()) == "…are too small. Can I have a refund?"


def test_a_text_folds_as_its_letters_do_alone():
    letters = [*map(chr, range(0x3000)), *map(chr, range(0xFB00, 0x10000))]
    for size in (7, 500):
        for start in range(0, len(letters), size):
            assert fold(" ".join(letters[start : start + size])) == " ".join(map(fold, letters[start : start + size]))
