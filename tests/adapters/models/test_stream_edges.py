"""What a server or a proxy may put before, between and after a reply's events."""

import asyncio
import codecs
from itertools import chain

import pytest

from tests.adapters.models.test_pacing import END, framed, reset
from tests.support.strict_provider import Framed, Stall, Text, Usage, wires
from tests.support.strict_provider.attempts import attempt
from turnlog.domain.errors import ModelError

WRITERS = {"anthropic": wires.MessagesWire, "chat": wires.ChatWire, "responses": wires.ResponsesWire}


@pytest.fixture
def events(wire):
    writer = WRITERS[wire]({"model": "m", "stream_options": {"include_usage": True}}, Usage(input=11, output=7))
    return [
        event.encode() for event in chain(writer.begin(), writer.write(Text("One", " two")), writer.end("end_turn"))
    ]


async def assert_whole(model):
    async with asyncio.timeout(20):
        made = await attempt(model)
    assert (made.text, made.reply.stop_reason) == ("One two", "end_turn")
    assert (made.counts.input_tokens, made.counts.output_tokens) == (11, 7)


@pytest.mark.parametrize("ending", ["no last chunk", "bad framing", "reset", "left open"])
async def test_a_reply_stands_however_its_body_ends(provider, connect, wire, events, ending):
    last = {"no last chunk": b"", "bad framing": b"zz\r\n", "reset": reset, "left open": Stall()}[ending]
    provider.queue(Framed([framed(*events), last], hangs_up=True))
    await assert_whole(connect(wire))


async def test_a_body_that_breaks_before_the_last_event_still_fails(provider, connect, wire, events):
    provider.queue(Framed([framed(*events[:-1])], hangs_up=True))
    with pytest.raises(ModelError, match="broke off its stream"):
        await attempt(connect(wire))


@pytest.mark.parametrize("wire", ["anthropic", "responses"])
async def test_an_error_after_the_last_event_still_counts(provider, connect, wire, events):
    error = b'event: error\ndata: {"type": "error", "error": {"type": "api_error", "message": "Too late."}}\n\n'
    provider.queue(Framed([framed(*events, error) + END]))
    with pytest.raises(ModelError, match="Too late"):
        await attempt(connect(wire))


@pytest.mark.parametrize("keep_alive", [b"data:\n\n", b"data: \r\n\r\n", b"id: 1\n\n: busy\n\n", b"event: alive\n\n"])
async def test_an_event_with_no_data_is_passed_over(provider, connect, wire, events, keep_alive):
    provider.queue(Framed([framed(*(keep_alive + event for event in events)) + END]))
    await assert_whole(connect(wire))


@pytest.mark.parametrize("place", [1, 2, 3, 4])
async def test_a_byte_order_mark_costs_no_event(provider, connect, wire, events, place):
    # The first of Chat Completions' events says nothing, so its loss would not show.
    body = codecs.BOM_UTF8 + b"".join(events[1:] if wire == "chat" else events)
    provider.queue(Framed([framed(body[:place]), framed(body[place:]) + END]))
    await assert_whole(connect(wire))
