import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.sentences import Sentences


def cut(*pieces):
    cutter = Sentences()
    return [*(sentence for piece in pieces for sentence in cutter.feed(piece)), *filter(None, [cutter.flush()])]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Hello. ", "How are you? ", "Fine!"],
        ['He said "no." ', "Then he left."],
        ["Ask Dr. Jane Roe, e.g. by mail to jane.roe@example.com. ", "She knows."],
        ["Tea, milk etc. are free. ", "So is sugar etc. ", "Ask us."],
        ["# Title\n", "\n", "- one\n", "- two"],
        ["你好。", "你好吗？", "好"],
        ["It is 4111. 1111. 1111. 1111. ", "Keep it."],
        ["4111 1111\n1111 1111\n", "That is all."],
        ["4111 1111 1111 11\n11. Thanks"],
        ["4111\n\n- 1111\n- 1111\n", "- none"],
        ["1. Tea at 3\n", "2. Milk at 4\n", "3. Sugar"],
        ["word " * 5_000],
    ],
)
def test_it_cuts_whole_sentences_wherever_the_stream_is_split(sentences):
    text = "".join(sentences)
    assert cut(text) == cut(*text) == sentences


def test_a_sentence_goes_on_without_waiting_for_the_next():
    assert Sentences().feed("It is done. ") == ["It is done. "]


PIECES = st.sampled_from([*".!?。\n \"')*-14aA", "Dr", "etc", "12. ", " " * 9])


@given(st.lists(st.lists(PIECES, max_size=6).map("".join), max_size=12))
def test_the_cuts_do_not_depend_on_the_pieces_and_lose_nothing(pieces):
    text = "".join(pieces)
    assert cut(*pieces) == cut(text) == cut(*text)
    assert "".join(cut(*pieces)) == text


@given(st.lists(PIECES, max_size=8).map("".join), st.text(".!?\n -", min_size=1, max_size=4))
def test_no_mark_between_its_digits_cuts_a_number(before, between):
    number = between.join(["4111", "1111", "1111", "1111"])
    assert any(number in sentence for sentence in cut(*f"{before} {number}. Next"))
