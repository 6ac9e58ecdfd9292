from datetime import UTC, datetime, timedelta

import pytest

from tests.support.author import call
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events import conversation as said
from turnlog.domain.events import turn
from turnlog.domain.events.base import to_microseconds
from turnlog.domain.turn.tool_calls import INTERRUPTED
from turnlog.projections.streams.operations import approvals, failed_calls, operations

NOON = datetime(2026, 3, 17, 12, tzinfo=UTC)


def find(engine, **filters):
    return engine.query("streams", lambda sql: operations(sql, **filters))


async def test_each_filter_picks_its_turn(author, engine):
    author.at = to_microseconds(NOON - timedelta(microseconds=1))
    old = author.turn(author.open("a", "north"), "Hello", model="anthropic/opus", metadata={"plan": "pro", "n": 7})
    author.at = to_microseconds(NOON)
    conversation = author.open("b", "south", "v")
    events = call("k", "refund", "Sent to Zürich", order="A17")
    new = author.turn(
        conversation,
        "Bye",
        *events,
        status="failed",
        metadata={"plan": "professional", "a": {"b": True}},
        detached=True,
    )
    author.add(conversation, said.MessageRememberedEvent(role="user", content="Hello"))
    for filters, wanted in [
        ({}, [new, old]),
        ({"limit": 1}, [new]),
        ({"before": author.store.position(new, 1)}, [old]),
        ({"tenant_id": "north"}, [old]),
        ({"user_id": "v"}, [new]),
        ({"stream_id": "a"}, [old]),
        ({"since": NOON}, [new]),
        ({"until": NOON}, [old]),
        ({"status": "failed"}, [new]),
        ({"model": "Opus"}, [old]),
        ({"tool": "refund"}, [new]),
        ({"tool": "ref"}, []),
        ({"metadata": {"plan": "pro"}}, [old]),
        ({"metadata": {"plan": "pro", "n": "7"}}, [old]),
        ({"metadata": {"plan": "pro", "n": 8}}, []),
        ({"metadata": {"a.b": "true"}}, [new]),
        ({"metadata": {"a": {"b": True}}}, [new]),
        ({"text": "hello"}, [old]),
        ({"text": "RE: bye"}, [new]),
        ({"text": "ZÜRICH"}, [new]),
        ({"text": "a17", "tenant_id": "north"}, []),
    ]:
        assert [found.operation_id for found in await find(engine, **filters)] == wanted, filters
    assert (await find(engine, operation_id=old))[0].metadata == {"plan": "pro", "n": 7}
    with pytest.raises(InvalidInputError, match="Choose among"):
        await find(engine, status="done")


async def test_a_turn_waits_until_a_call_is_answered_even_with_no_worker_to_take_it(author, engine):
    async def state(now=NOON, **owner):
        (found,) = await find(engine)
        waiting = await engine.query("streams", lambda sql: approvals(sql, now, **owner))
        return found.status, [(item.tool_call_id, item.approver) for item in waiting]

    conversation = author.open()
    operation = author.ask(conversation, "refund")
    soon = NOON + timedelta(minutes=1)
    author.add(
        operation,
        turn.ApprovalRequestedEvent(tool_call_id="a", tool_name="refund", arguments={"sum": 5}, expires_at=soon),
        turn.ApprovalRequestedEvent(tool_call_id="b", tool_name="wipe", approver="operator"),
        turn.TurnWaitingEvent(tool_call_ids=("a", "b")),
    )
    assert await state() == ("waiting", [("a", "user"), ("b", "operator")])
    assert await state(soon) == ("waiting", [("b", "operator")])
    assert await state(tenant_id="other") == ("waiting", [])
    assert len(await find(engine, unfinished=True)) == 1

    author.add(
        conversation, said.ApprovalAnsweredEvent(operation_id=operation, tool_call_id="a", approved=True, actor="u")
    )
    assert await state() == ("active", [("b", "operator")])

    author.add(
        operation, turn.ApprovalDecidedEvent(tool_call_id="a", approved=True), *call("a", "refund", "done", sum=5)
    )
    author.add(operation, turn.ApprovalDecidedEvent(tool_call_id="b", approved=False))
    author.end(operation, status="cancelled")
    assert await state() == ("cancelled", [])
    assert await find(engine, unfinished=True) == []
    calls = (await find(engine))[0].tool_calls
    assert [(item.name, item.approval, item.result) for item in calls] == [
        ("refund", "approved", "done"),
        ("wipe", "denied", None),
    ]


async def test_a_failed_call_is_found_though_its_turn_completed(author, engine):
    def ended(name, outcome, result="No."):
        return call(name, name, "")[0], turn.ToolResultEvent(tool_call_id=name, result=result, outcome=outcome)

    conversation = author.open()
    failed = author.turn(conversation, "a", *ended("pay", "error"), *ended("look", "ok"))
    lost = ended("look", "unknown", INTERRUPTED.result)
    author.turn(conversation, "b", *ended("pay", "denied"), *lost, status="cancelled")
    timed_out = author.turn(conversation, "c", *ended("hang", "unknown"), status="cancelled")
    crashed = author.turn(conversation, "d", *lost)
    for tool, wanted in [(None, [crashed, timed_out, failed]), ("pay", [failed]), ("look", [crashed])]:
        assert [it.operation_id for it in await find(engine, tool=tool, tool_failed=True)] == wanted
    assert [[one.name for one in failed_calls(it)] for it in await find(engine)] == [["look"], ["hang"], [], ["pay"]]
    with pytest.raises(InvalidInputError, match="Name a tool with tool="):
        await find(engine, tool_failed="pay")


async def test_turns_come_by_their_own_time_and_pages_miss_none(author, engine):
    conversation, asked = author.open(), []
    for days in (0, 0, 300, 2, 300, 1, 0):
        author.at = to_microseconds(NOON - timedelta(days=days))
        asked.append(author.turn(conversation, "q"))
    paged, before = [], None
    while page := await find(engine, limit=2, before=before):
        paged, before = paged + page, page[-1].cursor
    assert [it.operation_id for it in paged] == [asked[n] for n in (6, 1, 0, 5, 3, 4, 2)]

    author.erase(asked[1])
    assert await find(engine, before=paged[1].cursor) == paged[2:]
