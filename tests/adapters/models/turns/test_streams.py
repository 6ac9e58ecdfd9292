"""Awkward streams, as whole turns."""

import asyncio
import json

import pytest

from tests.support.strict_provider import Call, Cut, Fail, Interleaved, Redacted, Reset, Stop, Text, Thinking, Usage
from tests.support.strict_provider.scenario import Scenario
from tests.support.turns import crash, of_type, until
from turnlog import tool
from turnlog.domain.errors import InvalidInputError


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    async def clock() -> str:
        """The time."""
        ran.append("clock")
        return "noon"

    async def save(title: str, body: str = "") -> str:
        """Save a note."""
        ran.append((title, body))
        return f"saved {title}"

    return [clock, save]


async def test_nothing_blank_goes_back_to_the_provider(chat, tools):
    await chat.open(tools=tools)
    assert (await chat.ask("Time?", ["\n\n", Call("clock")], "Noon.")).text == "Noon."
    silent = await chat.ask("Say nothing.", [])
    assert (silent.status, silent.text) == ("completed", "")
    assert (await chat.ask("Think only.", [Thinking("hm"), " "])).status == "completed"
    with pytest.raises(InvalidInputError, match="blank"):
        await chat.ask("   ")
    await chat.finish()


async def test_empty_arguments_run_a_tool_once(chat, tools, ran):
    await chat.open(tools=tools)
    outcome = await chat.ask("Time?", Call("clock", ""), "Noon.")
    assert ran == ["clock"]
    assert [start.arguments for start in await chat.events(outcome, "tool_call_start")] == [{}]
    await chat.finish()


async def test_alternating_fragments_make_two_calls(chat, tools, ran):
    await chat.open(tools=tools)
    calls = Interleaved(Call("save", ['{"ti', 'tle":"a', '"}']), Call("save", ['{"title"', ':"b","body":', '"c"}']))
    await chat.ask("Save both.", calls, "Saved.")
    assert sorted(ran) == [("a", ""), ("b", "c")]
    await chat.finish()


async def test_arguments_that_were_cut_off_never_run_whatever_the_stop_reason(chat, tools, ran):
    await chat.open(tools=tools)
    for reason in ("max_tokens", "tool_use", "end_turn"):
        outcome = await chat.ask("Plan.", [Call("save", '{"title":"Plan","body":"First we'), Stop(reason)], "Sorry.")
        [result] = await chat.events(outcome, "tool_call_end")
        assert result.outcome == "error" and "cut off" in result.result
    await chat.finish()
    assert ran == [] and "First we" not in chat.last.text and "cut off" in chat.last.text


async def test_repeated_token_counts_are_counted_once(chat):
    await chat.open()
    [usage] = (await chat.ask("Hi", ["Hello", Usage(input=40, output=25, cache_read=900, cache_write=60)])).usage
    [total] = await chat.app.usage()
    for used in (usage, total):
        assert (used.input_tokens, used.cache_read_tokens, used.cache_write_tokens) == (1_000, 900, 60)
        assert used.output_tokens == 25
    await chat.finish()


async def test_a_retry_supersedes_a_stream_that_failed(chat):
    await chat.open()
    for failure in (Fail(), Cut(), Reset()):
        outcome = await chat.ask("Total?", ["The total is", failure], "It comes to 12.")
        assert (outcome.text, [used.attempt for used in outcome.usage]) == ("It comes to 12.", [1, 2])
        assert [event.attempt for event in await chat.events(outcome, "attempt_superseded")] == [1]
    await chat.finish()
    assert "The total is" not in chat.last.text + str(await chat.client.messages("main"))


async def test_a_stream_that_keeps_stopping_half_way_fails_the_turn(chat, tools, ran):
    await chat.open(tools=tools, model_retries=2)
    chat.provider.respond = lambda _: ["The total is", Call("clock"), Cut()]
    outcome = await chat.ask("Total?")
    assert (outcome.status, outcome.text, len(chat.provider.requests), ran) == ("failed", "The total is", 3, [])
    assert "ended before the answer was complete" in outcome.error.message
    await chat.finish()


async def test_signed_thinking_survives_a_restart_in_order(dsn, provider, connect, open_app):
    chat, restarted = Scenario(dsn, "anthropic", provider, connect, open_app), asyncio.Event()

    @tool(idempotent=True)
    async def look(at: str) -> str:
        """Look."""
        await restarted.wait()
        return at

    await chat.open(tools=[look], lease_seconds=0.5)
    first, second = Call("look", {"at": "a"}), Call("look", {"at": "b"})
    provider.queue([Thinking("one"), first, Redacted(), Thinking("two  "), second])
    provider.queue([Thinking("unsigned", signed=False), "Seen."])
    started = await chat.client.start_chat_stream("Look twice.", "main")
    await until(chat.client, started.operation_id, "tool_call_start")
    crash(chat.app)
    await chat.app.__aexit__()
    restarted.set()
    await chat.open(tools=[look])

    assert (await chat.client.wait(started.operation_id)).text == "Seen."
    assert len(await chat.events(started, "turn_claimed")) == 2
    blocks = chat.last.messages[1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "tool_use", "redacted_thinking", "thinking", "tool_use"]
    assert blocks[3]["thinking"] == "two  "
    await chat.finish()
    assert chat.last.messages[1]["content"] == blocks and "unsigned" not in chat.last.text


async def test_nul_round_trips_everywhere(chat):
    odd = "left\x00right"

    async def echo(**arguments):
        """Echo."""
        return "".join(arguments)

    await chat.open(tools=[echo])
    outcome = await chat.ask(odd, Call("echo", {odd: 1}), odd)
    events = await chat.events(outcome)
    assert outcome.text == events[0].text == of_type(events, "tool_call_end")[0].result == odd
    assert of_type(events, "tool_call_start")[0].arguments == {odd: 1}
    await chat.finish()
    assert chat.last.text.count(json.dumps(odd)[1:-1]) >= 3


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.slow)])
async def test_think_tags_are_kept_apart_wherever_they_are_split(dsn, provider, connect, open_app, step):
    chat, said = Scenario(dsn, "chat", provider, connect, open_app), "<think>count legs</think>Eight, and 3 < 8"
    await chat.open()
    for chunks in (*((said[:cut], said[cut:]) for cut in range(0, len(said), step)), said):
        outcome = await chat.ask("Legs?", Text(*chunks))
        assert outcome.text == "Eight, and 3 < 8"
        assert "".join(event.text for event in await chat.events(outcome, "thinking_delta")) == "count legs"
    await chat.finish()
    assert "count legs" not in chat.last.text
