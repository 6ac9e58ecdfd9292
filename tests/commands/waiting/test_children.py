"""Delegating to child turns."""

import asyncio
import io
from contextlib import aclosing
from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.support.following import so_far
from tests.support.guards import CARD, GUARDS, leaks
from tests.support.lifecycle import exported, tables_holding
from tests.support.turns import assert_sound, collect, eventually, of_type, scripted, stall, until
from tests.support.waiting import Desk, delegating, doing
from turnlog import ConflictError, Delegate, Domain, ToolContext, Turnlog, tool
from turnlog.commands.runtime.turn_runner import TurnRunner
from turnlog.events import ExtensionEvent


@pytest.fixture
def desk():
    return Desk()


async def children_of(app):
    return [turn for turn in reversed(await app.log(limit=None)) if turn.parent_id]


async def all_ended(app):
    return all(turn.ended_at for turn in await app.log(limit=None))


async def test_with_one_place_a_parent_with_three_children_finishes(make_app, desk):
    seen = []
    app = await make_app(**desk.arguments, max_running_turns=1, before_model_call=seen.append)
    client = app.as_user("t", "u", claims={"plan": "pro"})
    await client.ask("Earlier", "s")
    asked = doing(delegating("one"), delegating("two"), delegating("three", "plain"))
    outcome = await client.ask(asked, "s", metadata={"order": 17})
    assert outcome.text == "ok: re: one | ok: re: two | ok: re: three"

    of_children = [ctx for ctx in seen if ctx.parent_id == outcome.operation_id]
    assert [(ctx.claims, ctx.metadata) for ctx in of_children] == [({"plan": "pro"}, {"order": 17})] * 3
    assert {row.model: row.calls for row in await client.usage(by=["model"])} == {"main": 4, "cheap": 2}
    assert outcome.cost_usd == (await client.operation(outcome.operation_id)).usage.cost_usd == Decimal("1.25")
    [view] = await client.conversations()
    assert (view.turns, view.model, len(await client.messages("s"))) == (2, "main", 4)
    assert len({change.operation_id for change in await so_far(client, "s")}) == 2
    for turn in await app.log():
        assert (await app.rerun(turn.operation_id)).difference is None
    child = next(turn for turn in await children_of(app) if turn.text == "one")
    request = await app.request(child.operation_id)
    assert (request["system"], len(request["messages"])) == ("You do billing.", 1)
    await assert_sound(app)


async def test_children_run_side_by_side_and_their_progress_reaches_the_top_while_they_run(make_app, desk):
    gate = asyncio.Event()

    @tool
    async def work(ctx: ToolContext, name: str) -> str:
        """Take a while."""
        await ctx.emit(ExtensionEvent(name="progress", payload=name))
        await gate.wait()
        return name

    app = await make_app(**desk.arguments | {"tools": [work, *desk.tools]})
    client = (await make_app(worker=False)).as_user("t", "u")
    deep = delegating(doing(delegating(doing(("work", {"name": "grandchild"})))))
    turn, _ = await client.start_chat_stream(doing(delegating(doing(("work", {"name": "child"}))), deep))
    live, progress = [], set()
    async with asyncio.timeout(60), aclosing(client.subscribe(turn)) as items:
        async for item in items:
            live.append(event := item.event)
            if event.type == "child_event" and event.name == "extension":
                progress.add((event.tool_call_id, event.event.payload))
            if len(progress) == 2:
                gate.set()
    assert progress == {("c0", "child"), ("c1", "grandchild")}
    assert live[-2].text == "ok: ok: child | ok: ok: ok: grandchild" and not of_type(live, "turn_waiting")
    for child in await children_of(app):
        copied = [it.event for it in of_type(live, "child_event") if it.operation_id == child.operation_id]
        own = [
            it for it in await collect(client, child.operation_id) if it.type not in ("child_event", "model_selected")
        ]
        assert copied[1:] == own[1:] and copied[0].text == child.text
    await assert_sound(app)


@pytest.mark.parametrize("depth", [1, 2])
async def test_what_a_child_waits_for_is_answered_through_its_parent_after_a_restart(dsn, desk, depth):
    message = doing("refund", "export", "pick_date")
    for _ in range(depth):
        message = doing(delegating(message))
    async with Turnlog(dsn, **desk.arguments, max_running_turns=1) as app:
        waiting = await app.as_user("t", "u").ask(message, "s")
    turn = waiting.operation_id
    async with Turnlog(dsn, **desk.arguments, max_running_turns=1) as app:
        client = app.as_user("t", "u")
        assert await client.wait(turn) == waiting and waiting.status == "waiting"
        [approval], pending = waiting.approvals, {call.tool_name: call.tool_call_id for call in waiting.pending}
        await assert_sound(app)
        assert [(it.operation_id, it.tool_call_id) for it in await client.approvals()] == [
            (turn, approval.tool_call_id)
        ]
        assert [(it.operation_id, it.status) for it in await client.active_operations()] == [(turn, "waiting")]
        with pytest.raises(ConflictError, match="child"):
            await client.resolve(turn, "c0", "forged")

        assert await client.decide(turn, approval.tool_call_id) and not await client.decide(turn, approval.tool_call_id)
        waiting = await client.wait(turn)
        assert (waiting.approvals, len(waiting.pending), await client.approvals()) == ((), 2, [])
        assert await client.resolve(*desk.jobs[0], "exported")  # By the ids that the child's tool had.
        assert not await client.resolve(turn, pending["export"], "again")
        assert [call.tool_name for call in (await client.wait(turn)).pending] == ["pick_date"]
        assert await client.resolve(turn, pending["pick_date"], "Friday")
        assert (await client.wait(turn)).text == "ok: " * depth + "ok: refunded | ok: exported | ok: Friday"
        assert sorted(desk.runs) == [*["delegate"] * depth, "export", "refund"]
        for view in await app.log():
            assert (await app.rerun(view.operation_id)).difference is None
        await assert_sound(app)


async def test_siblings_with_the_same_call_id_are_decided_apart(make_app, desk):
    client = (await make_app(**desk.arguments)).as_user("t", "u")
    waiting = await client.ask(doing(*[delegating(doing("refund"))] * 3, "refund"))
    assert len({approval.tool_call_id for approval in waiting.approvals}) == 4
    for approval, approve in zip(waiting.approvals, (True, False, True, False), strict=True):
        await client.decide(waiting.operation_id, approval.tool_call_id, approve)
    assert (await client.wait(waiting.operation_id)).text.count("refunded") == desk.runs.count("refund") == 2


async def test_the_next_message_and_the_deadline_deny_a_childs_approval(make_app, desk):
    app = await make_app(**desk.arguments, approval_timeout_seconds=1.5)
    client, asking = app.as_user("t", "u"), doing(delegating(doing("refund")))
    first = await client.ask(asking, "s")
    second = await client.ask(asking, "s")
    assert "another message" in (await client.wait(first.operation_id)).text
    assert "in time" in (await until(client, second.operation_id, "assistant_message")).text
    assert "refund" not in desk.runs


@pytest.mark.parametrize("whom", ["parent", "child"])
async def test_a_cancel_reaches_down_and_not_up(make_app, desk, whom):
    @tool
    async def hang() -> str:
        """Never ends."""
        desk.runs.append("hang")
        await stall()

    app = await make_app(**desk.arguments | {"tools": [hang, *desk.tools]})
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream(doing(delegating(doing(delegating(doing("hang")), "refund"))), "s")
    await eventually(lambda: "hang" in desk.runs)
    await until(client, turn, "approval_requested")
    child = (await children_of(app))[0].operation_id
    assert await client.cancel_chat_operation(turn if whom == "parent" else child)
    outcome = await client.wait(turn)
    assert (outcome.status, outcome.text) == (
        ("cancelled", "") if whom == "parent" else ("completed", "error: The turn that was delegated to was cancelled.")
    )
    await eventually(lambda: all_ended(app))
    assert [it.status for it in await children_of(app)] == ["cancelled"] * 2 and await client.approvals() == []
    assert (await client.ask("Next", "s")).text == "re: Next"
    await assert_sound(app)


async def test_a_child_that_fails_or_cannot_be_is_an_error_for_the_model(make_app, desk):
    broken = Domain("broken", model=scripted([RuntimeError("secret")]))
    app = await make_app(
        **desk.arguments | {"domains": [*desk.arguments["domains"], broken]}, max_child_depth=1, max_children=2
    )
    client = app.as_user("t", "u")
    for calls, cause in [
        ([delegating("Hi", "broken")], "failed: The turn failed with an internal error"),
        ([delegating("Hi", "unknown")], "Unknown domain"),
        ([delegating(doing(delegating("Hi")))], "max_child_depth"),
        ([delegating("Hi")] * 3, "max_children"),
    ]:
        outcome = await client.ask(doing(*calls), "s")
        assert (outcome.status, outcome.text.count(cause)) == ("completed", 1)
    await assert_sound(app)


async def test_a_child_is_exported_kept_and_erased_with_its_parent(make_app, open_app, desk):
    app, other = await make_app(**desk.arguments), await open_app(":memory:", **desk.arguments)
    client = app.as_user("t", "u")
    kept = await client.ask(doing(delegating("shared")), "s")
    waiting = await client.ask(doing(delegating(doing("refund", delegating("unshared")))), "s")
    await other.import_(io.BytesIO(await exported(app, "s")))
    await other.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    assert (await other.as_user("t", "u").wait(waiting.operation_id)).text == "ok: ok: refunded | ok: re: unshared"
    await assert_sound(other)

    await client.fork(kept.operation_id, new_stream_id="fork")
    await client.delete("s")
    assert [turn.text for turn in await children_of(app)] == ["shared"] and tables_holding(app, "unshared") == []
    assert (await client.ask("Next", "fork")).status == "completed"
    await assert_sound(app)
    await client.delete("fork")
    assert tables_holding(app, "re: shared") == []
    assert await app.log() == []


async def test_a_childs_message_and_answer_are_guarded_and_may_be_typed(make_app, desk):
    class Card(BaseModel):
        number: str

    @tool
    def lookup() -> Delegate:
        """Find the card."""
        return Delegate("cards", f"Is it {CARD}?", output_type=Card)

    cards = Domain("cards", model=scripted(["It is"], [f'```json\n{{"number": "{CARD}"}}\n```']))
    app = await make_app(model=desk.arguments["model"], tools=[lookup], domains=[cards], **GUARDS)
    assert (await app.as_user("t", "u").ask(doing("lookup"))).text == 'ok: {"number":"[card]"}'
    assert not leaks(await exported(app))


async def test_a_domains_model_answers_its_turns_and_no_others(make_app, desk):
    client = (await make_app(**desk.arguments)).as_user("t", "u")
    domains = (None, "billing", "plain", "billing", None)
    assert [(await client.ask("Hi", "s", domain=name)).model for name in domains] == [
        "main",
        "cheap",
        "main",
        "cheap",
        "main",
    ]


@pytest.mark.parametrize("name", ["refund", "export", "pick_date"])
async def test_a_child_that_begins_to_wait_before_it_hears_of_its_cancel_ends_cancelled(
    make_app, desk, monkeypatch, name
):
    async def cancel_unnoticed(ctx):
        if ctx.parent_id:
            monkeypatch.setattr(TurnRunner, "stop", stop_only_itself)
            await client.cancel_chat_operation(ctx.operation_id)

    def stop_only_itself(runner, why, stop=TurnRunner.stop):
        if runner.buffer.turn.id in runner._claim.conversation.cancels:
            stop(runner, why)

    app = await make_app(**desk.arguments, before_model_call=cancel_unnoticed)
    client = app.as_user("t", "u")
    outcome = await client.ask(doing(delegating(doing(name))))
    assert outcome.text == "error: The turn that was delegated to was cancelled."


async def test_a_result_that_came_before_the_tool_delegated_stands_and_no_child_starts(make_app, desk):
    @tool
    async def eager(ctx: ToolContext) -> Delegate:
        """Its call is resolved before it returns."""
        assert await app.resolve(ctx.operation_id, ctx.tool_call_id, "early")
        return Delegate("billing", "Hi")

    app = await make_app(**desk.arguments | {"tools": [eager]})
    assert (await app.as_user("t", "u").ask(doing("eager"))).text == "ok: early"
    assert await children_of(app) == []
    await assert_sound(app)


async def test_a_cancelled_parents_usage_has_the_calls_that_its_children_were_making(make_app, desk):
    async def stall_and_stop_slowly():
        try:
            await stall()
        finally:
            await asyncio.sleep(0.2)

    slow = Domain("slow", model=(model := scripted(["Well", stall_and_stop_slowly], id="slow")))
    app = await make_app(**desk.arguments | {"domains": [*desk.arguments["domains"], slow]})
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream(doing(delegating(doing(delegating("Hi", "slow")))))
    await eventually(lambda: model.requests)
    await client.cancel_chat_operation(turn)
    assert [it.model for it in (await client.wait(turn)).usage] == ["main", "cheap", "slow"]
    assert (await client.operation(turn)).usage.calls == 3


async def test_a_childs_approval_shows_while_a_tool_of_its_parent_runs(make_app, desk):
    gate = asyncio.Event()

    @tool
    async def slow() -> str:
        """Take a while."""
        await gate.wait()
        return "slow"

    client = (await make_app(**{**desk.arguments, "tools": [*desk.tools, slow]})).as_user("t", "u")
    turn, _ = await client.start_chat_stream(doing("slow", delegating(doing("refund"))))
    async with asyncio.timeout(10):
        await until(client, turn, "approval_requested")
    assert await client.decide(turn, (await client.approvals())[0].tool_call_id)
    gate.set()
    assert (await client.wait(turn)).text == "ok: slow | ok: ok: refunded"


async def test_a_childs_export_has_its_parent_whole(make_app, open_app, desk):
    app = await make_app(**desk.arguments)
    await app.as_user("t", "u").ask(doing(delegating("Why?")))
    [child] = [turn for turn in await app.log() if turn.parent_id]
    other = await open_app(":memory:", worker=False)
    assert (await other.import_(io.BytesIO(await exported(app, child.operation_id)))).unfinished_turns == 0


async def test_a_blank_message_is_an_error_that_the_model_can_mend(make_app, desk):
    outcome = await (await make_app(**desk.arguments)).as_user("t", "u").ask(doing(delegating(" ")))
    assert outcome.text == "error: Nothing was delegated. The message is blank."
