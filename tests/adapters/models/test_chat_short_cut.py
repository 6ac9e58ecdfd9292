"""A chunk that holds only text takes a short way, which must give what the whole one does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.openai.chat_stream import ChatFold

USAGE = {"prompt_tokens": 3, "completion_tokens": 2}


def seldom(**fields):
    return st.sampled_from([{}] * 2 * len(fields) + [{name: it} for name, values in fields.items() for it in values])


@st.composite
def chunks(draw):
    text = draw(st.sampled_from(["word", "word", " ", "\n", "", "<think>", "</think>", None, ["word"]]))
    delta = {"content": text, **draw(seldom(reasoning=["hm"], refusal=["no"], role=["assistant"]))}
    about = seldom(index=[0, 1], finish_reason=[None, "stop", "error"], usage=[USAGE], error=["bad"])
    more = seldom(usage=[None, USAGE], error=["bad"], x_groq=[{"usage": USAGE}], service_tier=[None, "flex", "default"])
    return {"choices": [{"delta": delta, **draw(about)}] * draw(st.sampled_from([1, 1, 1, 0, 2])), **draw(more)}


def folded(feed, stream):
    fold, seen = ChatFold(), []
    try:
        for chunk in stream:
            seen += [*feed(fold, chunk), fold.complete]
    except ProviderFault as fault:
        return [*seen, fault.detail]
    return [*seen, *fold.finish()]


@settings(max_examples=400)
@given(st.lists(chunks(), min_size=3, max_size=8))
def test_any_stream_gives_the_same_items_either_way(stream):
    assert folded(ChatFold.feed, stream) == folded(ChatFold._feed_any, stream)


def test_text_after_the_answer_has_begun_takes_the_short_way():
    fold, chunk = ChatFold(), {"choices": [{"index": 0, "delta": {"content": "word"}, "finish_reason": None}]}
    assert list(fold.feed(chunk)) == ["word"]
    fold._feed_any = None
    assert list(fold.feed(chunk)) == ["word"]
