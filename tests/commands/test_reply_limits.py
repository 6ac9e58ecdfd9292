"""A model, an agent or a tool of the user's own that gives without end is stopped."""

import itertools

import pytest

from tests.support.turns import assert_sound, collect, of_type, said, scripted
from turnlog import ToolContext
from turnlog.commands.ports.model import ModelReply
from turnlog.domain.content import RawPart, TextPart
from turnlog.domain.turn.usage import TokenCounts
from turnlog.events import (
    ExtensionEvent,
    ResponseCompleteEvent,
    ThinkingDeltaEvent,
    ToolCallDeltaEvent,
    ToolCallStartEvent,
    ToolResultEvent,
)
from turnlog.testing import ScriptedModel, ToolCall

LIMIT = 4_000
ENDLESS = {
    "text": "word " * 20,
    "nothing": "",
    "reasoning": ThinkingDeltaEvent(text="hm"),
    "arguments": ToolCallDeltaEvent(tool_call_id="c1", tool_name="note", args_delta="{"),
    "events": ExtensionEvent(name="tick", payload=None),
    "counts": TokenCounts(1, 1),
    "replies": ModelReply([]),
}


def many(item):
    """Far past the limit. It has an end only so that a missing limit fails the test, and doesn't hang it."""
    return itertools.repeat(item, LIMIT * 2)


class Giving(ScriptedModel):
    """Serves as a model and as an agent. It gives `items`, and after that "OK."."""

    def __init__(self):
        super().__init__(self.run)
        self.items, self.histories = (), []

    async def run(self, ctx):
        self.histories.append(await ctx.history())
        items, self.items = self.items, ()
        for item in items or ["OK."]:
            yield item

    async def stream(self, prepared):
        self.histories.append(prepared.request.messages)
        items, self.items = self.items, ()
        for item in items or ["OK.", ModelReply([TextPart(text="OK.")])]:
            yield item


async def refusal(app, source, items):
    client, source.items = app.as_user("t1", "u1"), items
    failed = await client.ask("Hello")
    assert (failed.status, failed.error and failed.error.code, failed.text) == ("failed", "limit_exceeded", "")
    source.histories.clear()
    assert (await client.ask("Again", failed.stream_id)).text == "OK."
    assert [message.role for message in source.histories[0] if message.role != "user"] == []
    return failed.error.message


@pytest.mark.parametrize("role", ["model", "agent"])
async def test_whatever_comes_without_end_fails_that_turn(make_app, role):
    app = await make_app(**{role: (source := Giving())}, max_reply_chars=LIMIT)
    for kind, item in ENDLESS.items():
        assert "more than 4,000 characters (max_reply_chars)" in await refusal(app, source, many(item)), kind
    await assert_sound(app)


@pytest.mark.parametrize(
    ("role", "item"),
    [
        ("model", ModelReply([TextPart(text="x" * (LIMIT + 1))])),
        ("model", ModelReply([RawPart(block={"rows": [[0] * LIMIT]})])),
        ("agent", ResponseCompleteEvent(text="x" * (LIMIT + 1))),
        ("agent", {"x" * LIMIT: "no event"}),
    ],
)
async def test_what_comes_whole_counts_too(open_app, sqlite_dsn, role, item):
    app = await open_app(sqlite_dsn, **{role: (source := Giving())}, max_reply_chars=LIMIT)
    assert "max_reply_chars" in await refusal(app, source, [item])


async def test_an_agent_may_make_many_calls_but_not_at_once(make_app):
    def start(number):
        return ToolCallStartEvent(tool_call_id=f"c{number}", tool_name="note", arguments={})

    app = await make_app(agent=(source := Giving()), max_tool_calls=3)
    source.items = [it for n in range(5) for it in (start(n), ToolResultEvent(tool_call_id=f"c{n}", result="ok"))]
    assert (await app.as_user("t1", "u1").ask("Hello")).status == "completed"
    assert "more than 3 tool calls (max_tool_calls)" in await refusal(app, source, map(start, range(4)))
    await assert_sound(app)


async def test_earlier_replies_of_the_turn_are_kept_and_each_has_the_whole_limit(make_app):
    async def note() -> str:
        """Take a note."""
        return "Noted."

    first, second = "a" * (LIMIT - 100), "b" * (LIMIT - 100)
    model = scripted([first, ToolCall("note")], [second, ToolCall("note")], ["c" * LIMIT, "c"], ["OK."])
    app = await make_app(model=model, tools=[note], max_reply_chars=LIMIT)
    client = app.as_user("t1", "u1")
    failed = await client.ask("Hello")
    assert (failed.error.code, failed.text) == ("limit_exceeded", f"{first}\n\n{second}")
    assert (await client.ask("Again", failed.stream_id)).text == "OK."
    assert [text for role, text in said(model.requests[-1]) if role == "assistant"] == [first, second]
    await assert_sound(app)


async def test_a_tool_that_emits_without_end_fails_and_the_turn_goes_on(make_app):
    async def chatter(ctx: ToolContext) -> str:
        """Report progress."""
        for event in many(ExtensionEvent(name="progress", payload="x" * 92)):
            await ctx.emit(event)
        return "Done."

    model = scripted([ToolCall("chatter")], [ToolCall("chatter")], ["OK."])
    app = await make_app(model=model, tools=[chatter], max_reply_chars=LIMIT)
    client = app.as_user("t1", "u1")
    outcome = await client.ask("Hello")
    events = await collect(client, outcome.operation_id)
    results = of_type(events, "tool_call_end")
    assert [(it.outcome, "max_reply_chars" in it.result) for it in results] == [("error", True)] * 2
    assert sum(isinstance(event, ExtensionEvent) for event in events) == 2 * LIMIT // 100
    assert outcome.text == "OK."
    await assert_sound(app)
