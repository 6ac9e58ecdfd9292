from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.domain.errors import InvalidInputError
from turnlog.domain.speech.segmenter import SentenceSegmenter

BILL = "The bill that Dr. Vale paid was 4.75 euros, e.g. for tea. Was that in release v2.1 or later? Yes"
BILL_SEGMENTS = [
    "The bill that Dr. Vale paid was 4.75 euros, e.g. for tea. ",
    "Was that in release v2.1 or later? ",
    "Yes",
]
WORDS = st.sampled_from(
    [
        *' \n\r.!?,。！」「"*)1aZ字\u0301\u200d…．',
        "Dr. ",
        "etc. ",
        "e.g.",
        "4.75",
        "word ",
        "The ",
        "\n\n",
        "https://a.b/c?d",
    ]
)


def segments(chunks, **limits):
    segmenter = SentenceSegmenter(**limits)
    return [segment for chunk in chunks for segment in segmenter.feed(chunk)] + segmenter.flush()


def chunked(text, cuts):
    return [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)])]


def test_a_character_at_a_time_cuts_only_between_sentences():
    assert segments(BILL) == BILL_SEGMENTS


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, len(BILL))))
def test_the_bill_is_cut_alike_in_any_chunks(cuts):
    assert segments(chunked(BILL, cuts)) == BILL_SEGMENTS


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(WORDS, max_size=80).map("".join) | st.text(), st.lists(st.integers(0, 200)), st.integers(1, 60))
def test_segments_add_up_are_bounded_and_do_not_depend_on_chunks(text, cuts, longest):
    limits = {"min_bytes": longest // 3, "max_chars": longest}
    whole = segments([text], **limits)
    assert "".join(whole) == text
    assert all(0 < len(segment) <= longest for segment in whole)
    assert segments(chunked(text, cuts), **limits) == whole


@pytest.mark.parametrize(
    "marked",
    [
        "See https://example.org/a.html?x=1!b for it. |Then write to a.b@example.org. |Done",
        "Mr. and Mrs. Ode met Prof. Li at St. Mary's, i.e. Tuesday. |Fine",
        "J. R. R. Tolkien joined the U.S. Army, he didn't. |No",
        "Pens, ink, etc. are here. |Pens, ink, etc. |They are here",
        "See Fig. 3 and No. 5 on Jan. 4 at 5 p.m. today. |I said no. |Then it was 12. |Yes",
        'He said "Stop!" and left. |"Why?" |Nobody knew... or cared... |Really?! |**Yes.** |Good',
        "Steps:\n|1. Boil it.\n|2. Pour it\r\n|\r\nDrink",
        "Ask Dr.\nVale. |Ask Dr.\n\n|Vale",
        "今日は晴れです。|「本当ですか？」|はい！？|値は３．５です．|好吗?|好",
        "他说：“走吧。”|我们走了。",
        "यह एक वाक्य है। |هل هذا سؤال؟ |Yes",
    ],
)
def test_it_cuts_at_the_marks_and_nowhere_else(marked):
    assert segments(marked.replace("|", ""), min_bytes=0) == marked.split("|")


@pytest.mark.parametrize("text", ["This sentence is long enough to speak. ", "这句话已经足够长可以读出来了。"])
def test_a_plain_end_is_cut_without_waiting_for_more(text):
    assert SentenceSegmenter().feed(text) == [text]


def test_short_sentences_wait_for_enough_text():
    assert segments("Hi. Yes. It is a fine day for a walk. Go") == ["Hi. Yes. It is a fine day for a walk. ", "Go"]


@pytest.mark.parametrize(
    "marked",
    ["one two three four, |five six seven", "we then went to see |Dr. Vale", f"{'x' * 24}|xx", f"{'x' * 23}|e\u0301x"],
)
def test_an_overlong_segment_is_cut_at_the_best_place(marked):
    assert segments(marked.replace("|", ""), min_bytes=0, max_chars=24) == marked.split("|")


def test_flush_readies_it_for_another_text():
    segmenter = SentenceSegmenter(min_bytes=0)
    segmenter.feed("「Pens etc. ")
    assert (segmenter.flush(), segmenter.flush(), segmenter.feed("好。")) == (["「Pens etc. "], [], ["好。"])


def test_limits_that_contradict_are_refused():
    with pytest.raises(InvalidInputError):
        SentenceSegmenter(min_bytes=50, max_chars=10)
