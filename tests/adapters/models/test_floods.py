"""A provider that sends too much fails that turn alone."""

import asyncio
import time

import anthropic
import httpx
import httpx2
import openai
import pytest

from tests.support.capped import capped
from tests.support.strict_provider import MODEL_NAMES, Call, Flood, Text
from tests.support.strict_provider.floods import SHAPES, limit_met_by
from tests.support.turns import assert_sound
from turnlog import AnthropicModel, OpenAIModel, Turnlog

SMALL = {"max_reply_chars": 50_000, "max_stream_bytes": 400_000, "max_tool_calls": 20}


def model_at(url, wire, **client):
    """With arguments for a client, the model has an SDK client of the user's own."""
    if wire == "anthropic":
        return AnthropicModel(MODEL_NAMES[wire], client=anthropic.AsyncAnthropic(api_key="key", base_url=url, **client))
    own = openai.AsyncOpenAI(api_key="key", base_url=f"{url}/v1", **client)
    return OpenAIModel(MODEL_NAMES[wire], client=own, api=wire)


async def refusal_of_a_turn(app):
    """Ask twice in one conversation, and give why the first turn failed."""
    client = app.as_user("t1", "u1")
    failed = await client.ask("Hello")
    assert (failed.status, failed.error and failed.error.code, failed.text) == ("failed", "limit_exceeded", "")
    assert (await client.ask("Again", failed.stream_id)).text == "OK."
    return failed.error.message


async def test_every_shape_of_flood_fails_its_turn_and_is_not_retried(make_app, provider, connect, wire):
    app = await make_app(model=connect(wire), **SMALL)
    for shape, flood in SHAPES.items():
        provider.requests.clear()
        provider.queue(flood(wire, 2_000_000))
        assert limit_met_by(shape) in await refusal_of_a_turn(app), shape
        _, following = provider.requests
        assert "word word" not in following.text and following.rejection is None
    await assert_sound(app)


@pytest.mark.parametrize(
    ("wire", "library"), [("anthropic", httpx2), ("chat", httpx2), ("responses", httpx2), ("chat", httpx)]
)
async def test_a_users_own_client_is_limited_only_in_our_calls(open_app, sqlite_dsn, provider, wire, library):
    async with library.AsyncClient(follow_redirects=True) as http:
        app = await open_app(sqlite_dsn, model=model_at(provider.url, wire, http_client=http), **SMALL)
        for shape in ("one line", "an error's body", "a redirect's body", "a compressed error"):
            provider.queue(SHAPES[shape](wire, 2_000_000))
            assert "max_stream_bytes" in await refusal_of_a_turn(app), shape
        provider.queue(SHAPES["one line"](wire, 2_000_000))
        provider.strict = False
        assert len((await http.post(f"{provider.url}/v1/messages", json={})).content) > 2_000_000


async def test_a_reply_in_more_framing_than_the_whole_stream_may_have_fails(
    open_app, sqlite_dsn, provider, connect, wire
):
    app = await open_app(sqlite_dsn, model=connect(wire), **SMALL)
    provider.queue(Text(*"x" * 1_500))
    assert (await app.as_user("t1", "u1").ask("Hello")).text == "x" * 1_500
    app = await open_app(sqlite_dsn, model=connect(wire), max_stream_bytes=400_000, name="other")
    provider.queue(Text(*"x" * 10_000))
    assert "more than 400,000 bytes (max_stream_bytes)" in await refusal_of_a_turn(app)


async def test_no_call_of_a_reply_with_too_many_runs(open_app, sqlite_dsn, provider, connect, wire):
    ran = []

    async def note() -> str:
        """Take a note."""
        ran.append(True)
        return "Noted."

    app = await open_app(sqlite_dsn, model=connect(wire), tools=[note], **SMALL)
    provider.queue([Call("note", "") for _ in range(21)])  # With no arguments, they come in no delta.
    assert "more than 20 tool calls (max_tool_calls)" in await refusal_of_a_turn(app)
    assert not ran
    provider.queue([Call("note") for _ in range(20)])
    assert (await app.as_user("t1", "u1").ask("Hello")).status == "completed"
    assert len(ran) == 20


async def test_pings_do_not_keep_a_call_open_for_ever(make_app, provider, connect, wire):
    def pings():
        while not provider.closing.is_set():
            yield b": ping\n\n"
            time.sleep(0.02)

    model = connect(wire)
    hasty = await make_app(model=model, model_timeout_seconds=0.3, name="hasty")
    provider.respond = lambda received: "OK." if "Again" in received.text else Flood(pings())
    failed = await hasty.as_user("t1", "u1").ask("Hello")
    assert (failed.error.code, "model_timeout_seconds" in failed.error.message) == ("limit_exceeded", True)
    app = await make_app(model=model)
    assert (await app.as_user("t1", "u1").ask("Again", failed.stream_id)).text == "OK."
    await assert_sound(app)


async def refusals(dsn, url, wire, turns):
    async with Turnlog(dsn, model=model_at(url, wire)) as app:
        found = [await refusal_of_a_turn(app) for _ in range(turns)]
        await assert_sound(app)
    return found


@pytest.mark.slow
async def test_floods_of_250_mib_meet_the_default_limits_within_the_caps(sqlite_dsn, provider, wire):
    for flood in SHAPES.values():
        provider.queue(lambda _, flood=flood: flood(wire, 250 * 2**20), "OK.")
    caps = {"megabytes": 700, "cpu_seconds": 60}
    found = await asyncio.to_thread(capped, refusals, sqlite_dsn, provider.url, wire, len(SHAPES), **caps)
    for shape, message in zip(SHAPES, found, strict=True):
        assert limit_met_by(shape) in message, shape
