"""The quick decoding of server-sent events gives what each SDK's own gives."""

import asyncio
import codecs
from itertools import dropwhile
from types import SimpleNamespace

import pytest
from anthropic._streaming import SSEDecoder as AnthropicDecoder
from hypothesis import given, settings
from hypothesis import strategies as st
from openai._streaming import SSEDecoder as OpenAIDecoder

from tests.adapters.models.test_pacing import cut
from tests.support.strict_provider import Text
from tests.support.strict_provider.attempts import attempt
from turnlog.adapters.models.event_decoding import speed_up_decoding

PLAIN = [b'data: {"a": 1}\n\n', 'event: a.b_c\ndata: {"a": "é \u2028 \\ud83d"}\n\n'.encode(), b"data: [DONE]\n\n"]
ODD = [b"\n", b"\r\n", b"\r", b": note\n", b"id: 1\n", b"event: x\n", b"event: a b\n", b"data:1\n", b"data: \n"]
ODD += [b"data:  2\n", b"data: \xff\n", b"\xef\xbb\xbf", b"data: " + b"7" * 5_000, b"data: NaN\n\n", b"retry: 3\n"]
ODD += [b": keep-alive\n\n", b":\n\n", b": \xff\n\n"]


def decoded(decoder, pieces):
    """Each event that has data, and how many pieces had been taken when it came."""
    found, taken = [], []

    async def chunks():
        for piece in pieces:
            taken.append(piece)
            yield piece

    async def read():
        async for event in decoder.aiter_bytes(chunks()):
            try:
                value = repr(event.json())
            except ValueError:
                value = "not JSON"
            if event.data:
                found.append((event.event, event.data, value, len(taken)))

    try:
        asyncio.run(read())
    except UnicodeDecodeError:
        found.append("not UTF-8")
    return found


@pytest.mark.parametrize("own", [AnthropicDecoder, OpenAIDecoder])
@settings(max_examples=300)
@given(
    parts=st.lists(st.sampled_from(PLAIN * 5 + ODD), max_size=10), places=st.lists(st.integers(0, 6_000), max_size=9)
)
def test_any_stream_gives_the_sdks_events_as_early(own, parts, places):
    pieces = cut(b"".join(dropwhile(codecs.BOM_UTF8.__eq__, parts)), places)  # The SDKs trip over a first one.
    speed_up_decoding(stream := SimpleNamespace(_decoder=own()))
    speed_up_decoding(plain := SimpleNamespace(_decoder=type("Other", (own,), {})()))
    assert isinstance(plain._decoder, own) and not isinstance(stream._decoder, own)
    events = decoded(stream._decoder, pieces)
    assert events == decoded(plain._decoder, pieces)
    # Left alone, Anthropic's decoder may take another piece before it gives an event.
    assert [event[:3] for event in events] == [event[:3] for event in decoded(own(), pieces)]


@pytest.mark.parametrize("own", [AnthropicDecoder, OpenAIDecoder])
@pytest.mark.parametrize("first", [b": busy\n\n", b'event: a\ndata: "%s"\n\n' % (b"x" * 50_000)], ids=len)
def test_a_keep_alive_or_a_long_event_in_pieces_needs_no_decoder_of_the_sdks(own, first, monkeypatch):
    pieces = cut(first + b"data: 1\n\n", range(0, len(first), 7))
    expected = decoded(own(), pieces)
    monkeypatch.setattr(own, "decode", None)
    speed_up_decoding(stream := SimpleNamespace(_decoder=own()))
    assert decoded(stream._decoder, pieces) == expected


async def test_a_providers_usual_events_never_reach_the_sdks_decoder(provider, connect, wire, monkeypatch):
    for own in (AnthropicDecoder, OpenAIDecoder):
        monkeypatch.setattr(own, "decode", None)
    provider.queue([Text("One", " two")])
    assert (await attempt(connect(wire))).text == "One two"
