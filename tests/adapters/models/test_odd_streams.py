"""Streams that no provider documents. Each fails its attempt, or gives a reply that is what was shown."""

import json
import math

import pytest

from tests.support.capped import capped
from tests.support.strict_provider.attempts import HELLO, attempt, chat_stream, named_stream
from turnlog.adapters.models.anthropic.stream import MessageFold
from turnlog.adapters.models.openai.chat_stream import ChatFold
from turnlog.commands.ports.model import ModelRequest
from turnlog.domain.errors import ModelError
from turnlog.domain.events.turn import ExtensionEvent

CALL = {"type": "tool_use", "id": "t1", "name": "pay", "input": {"amount": 1}}
END = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
COMPLETED = {"type": "response.completed", "response": {}}


def block(content):
    """Always at index 0."""
    start = {"type": "content_block_start", "index": 0, "content_block": content}
    return start, {"type": "content_block_stop", "index": 0}


async def test_a_block_at_a_used_index_follows_the_one_before(provider, connect):
    provider.queue(named_stream(*block({"type": "text", "text": "Paying."}), *block(CALL), END))
    done = await attempt(connect("anthropic"))
    assert (done.text, done.message.text, len(done.message.tool_calls)) == ("Paying.", "Paying.", 1)


async def test_a_call_that_is_announced_twice_is_one_call(provider, connect):
    provider.queue(named_stream(*block(CALL), *block(CALL), END))
    assert [call.arguments for call in (await attempt(connect("anthropic"))).message.tool_calls] == [{"amount": 1}]


async def test_a_block_that_is_stopped_twice_gives_its_citations_once(provider, connect):
    start, stop = block({"type": "text", "text": "So.", "citations": [{"url": "u"}]})
    provider.queue(named_stream(start, stop, stop, END))
    assert len((await attempt(connect("anthropic"))).of(ExtensionEvent)) == 1


async def test_a_side_call_whose_model_is_no_name_has_no_price(provider, connect):
    usage = {"output_tokens": 5, "iterations": [{"type": "compaction", "model": 0.5, "input_tokens": 3}]}
    provider.queue(named_stream(END | {"usage": usage}))
    model = connect("anthropic")
    assert model.price((await attempt(model)).counts) is None


async def test_reasoning_and_text_without_an_index_stay_apart(provider, connect):
    thought = {"type": "response.reasoning_text.delta", "delta": "Hm."}
    provider.queue(named_stream(thought, {"type": "response.output_text.delta", "delta": "Yes."}, COMPLETED))
    parts = (await attempt(connect("responses"))).reply.parts
    assert [(part.type, part.text) for part in parts] == [("thinking", "Hm."), ("text", "Yes.")]


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("anthropic", [*block({"type": "text", "text": ["a"]}), END]),
        ("responses", [{"type": "response.output_text.delta", "delta": ["a"]}, COMPLETED]),
    ],
)
async def test_text_that_is_no_string_fails_the_attempt_and_is_not_passed_on(provider, connect, wire, events):
    provider.queue(named_stream(*events))
    model, items = connect(wire), []
    with pytest.raises(ModelError, match="malformed"):
        async for item in model.stream(model.prepare(ModelRequest("", [HELLO]))):
            items.append(item)
    assert ["a"] not in items


async def test_a_name_that_never_ends_is_not_repeated_whole_in_each_delta(provider, connect):
    fragments = ({"index": 0, "function": {"name": f"{number:0500}", "arguments": " "}} for number in range(20))
    provider.queue(chat_stream(*({"tool_calls": [fragment]} for fragment in fragments)))
    assert len((await attempt(connect("chat"))).message.tool_calls[0].name) == 1_000


async def test_a_number_that_json_lacks_is_kept_as_the_log_keeps_it(provider, connect):
    provider.queue(named_stream(*block({"type": "score", "value": math.nan}), END))
    assert (await attempt(connect("anthropic"))).reply.parts[0].block == {"type": "score", "value": None}


async def test_a_block_that_is_too_deep_for_the_log_fails_the_attempt(provider, connect):
    provider.queue(named_stream(*block({"type": "tree", "value": json.loads("[" * 300 + "]" * 300)}), END))
    with pytest.raises(ModelError, match="malformed"):
        await attempt(connect("anthropic"))


LONG_CHATS = {
    "spaces": lambda _: {"content": " " * 40},
    "calls": lambda number: {"tool_calls": [{"id": f"c{number}", "function": {"name": "f"}}]},
    "a repeated name": lambda _: {"tool_calls": [{"function": {"name": "f", "arguments": '{"a": "}", "b":'}}]},
    "reasoning": lambda _: {"reasoning_details": [{"type": "reasoning.text", "text": "Hm. " * 50}]},
}


def fold_long_streams():
    """Each takes far longer if every event looks at all that came before it."""
    replies = {}
    for name, delta in LONG_CHATS.items():
        fold = ChatFold()
        for number in range(20_000):
            list(fold.feed({"choices": [{"delta": delta(number)}]}))
        replies[name] = len(list(fold.finish())[-1].parts)
    fold = MessageFold()
    for event in [*block({"type": "text"}), {"type": "message_stop"}] * 20_000:
        list(fold.feed(event))
    return replies | {"stops": len(list(fold.finish())[-1].parts)}


def test_work_grows_in_step_with_a_stream():
    parts = capped(fold_long_streams, cpu_seconds=10)
    assert parts == {"spaces": 1, "calls": 20_000, "a repeated name": 1, "reasoning": 1, "stops": 20_000}


def fold_a_repeated_call():
    fold = MessageFold()
    for event in [*block({"type": "text"}) * 60_000, *block(CALL) * 60_000, END]:
        list(fold.feed(event))
    return sum(part.type == "tool_call" for part in list(fold.finish())[-1].parts)


def test_a_call_that_is_announced_again_and_again_is_not_looked_for_among_all_blocks():
    assert capped(fold_a_repeated_call, cpu_seconds=10) == 1
