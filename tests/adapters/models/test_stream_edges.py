"""What a server or a proxy may put before, between and after a reply's events."""

import asyncio
import codecs
from itertools import chain
from types import SimpleNamespace

import pytest

from tests.adapters.models.test_pacing import END, framed, reset
from tests.support.strict_provider import Fail, Framed, Stall, Text, Usage, wires
from tests.support.strict_provider.attempts import attempt
from turnlog import AnthropicModel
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


async def test_endless_keep_alives_after_a_reply_do_not_hold_it_up(provider, connect, wire, events):
    keep_alive = framed(b'event: keepalive\ndata: {"type": "keepalive"}\n\n')
    provider.queue(Framed([framed(*events), *[keep_alive] * 30_000], hangs_up=True))
    await assert_whole(connect(wire))


async def test_a_policys_block_stands_though_its_body_breaks(provider, connect):
    [blocked] = wires.ResponsesWire({"model": "m"}, Usage()).fail(Fail("content_policy_violation", "Blocked."))
    provider.queue(Framed([framed(blocked.encode())], hangs_up=True))
    assert (await attempt(connect("responses"))).reply.stop_reason == "refusal"


@pytest.mark.parametrize("wire", ["anthropic"])
async def test_a_body_that_breaks_with_no_stop_reason_fails_despite_a_last_event(provider, connect, wire, events):
    """A proxy may write its closing events whatever has happened."""
    provider.queue(Framed([framed(*(event for event in events if b"message_delta" not in event))], hangs_up=True))
    with pytest.raises(ModelError, match="broke off its stream"):
        await attempt(connect(wire))


async def test_a_stand_in_client_that_gives_no_stream_is_not_called_again():
    async def create(**_):
        return []

    client = SimpleNamespace(messages=SimpleNamespace(create=create))
    with pytest.raises(ModelError, match="TypeError") as raised:
        await attempt(AnthropicModel("claude-haiku-4-5", client=client))
    assert not raised.value.retryable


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
