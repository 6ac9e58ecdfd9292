"""The worker is killed at each commit of a turn. The turn still ends once, and no finished call runs twice."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from tests.support.every_commit import kill_at_every_commit
from tests.support.turns import stall
from tests.support.waiting import Desk, delegating, doing
from turnlog import Fallback, ToolContext, tool
from turnlog.domain.errors import ModelError
from turnlog.domain.turn.tool_calls import split_key
from turnlog.events import ExtensionEvent, ToolCallStartEvent, ToolResultEvent, UsageEvent
from turnlog.testing import ScriptedModel, ToolCall

pytestmark = pytest.mark.slow


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture(params=["sqlite-stored", "sqlite-lost", "postgres-lost"])
def kill_everywhere(request, desk):
    """The fatal commit is `stored`, and nothing follows from it, or is `lost`, after all that led up to it was done.

    Both leave the same logs and differ only in what ran, so one store is enough for the milder.
    """
    store, fate = request.param.split("-")
    dsn = request.getfixturevalue(f"{store}_dsn")

    async def run(message, check, *, user=attend, turn=None, **arguments):
        async def check_all(trial):
            assert_each_turn_ended_once(trial)
            assert_children_are_whole(trial)
            await assert_usage_adds_up(trial)
            check(trial)
            desk.runs.clear()

        playing = partial(user, message=message, **turn or {})
        stored = fate == "stored"
        kills = await kill_at_every_commit(dsn, desk.arguments | arguments, playing, check_all, stored=stored)
        request.node.user_properties.append(("kills", kills))
        assert kills >= 5

    return run


async def started(client, message, **arguments):
    """As a client does that never heard whether its message arrived."""
    if await client.conversations():
        return (await client.messages("s"))[0].operation_id
    return (await client.start_chat_stream(message, "s", **arguments))[0]


async def attend(client, message, *, answers=True, **arguments):
    """Approves and resolves whatever is asked, one at a time."""
    turn = await started(client, message, **arguments)
    while (outcome := await client.wait(turn)).status == "waiting":
        if not answers:
            await asyncio.sleep(0.02)
        elif outcome.approvals:
            assert await client.decide(turn, outcome.approvals[0].tool_call_id)
        else:
            assert await client.resolve(turn, outcome.pending[0].tool_call_id, "given")
    return outcome


def own_calls(trial):
    """Each call's name, with its events. A child's are not counted again where its parent mirrors them."""
    calls = {}
    for operation_id, items in trial.turns.items():
        for item in items:
            is_of_a_call = item.event.type in ("tool_call_start", "call_pending", "tool_call_end")
            if is_of_a_call and not split_key(item.event.tool_call_id)[0]:
                calls.setdefault((operation_id, item.event.tool_call_id), []).append(item)
    return [(items[0].event.tool_name, items) for items in calls.values()]


def interrupted(trial):
    """The names of the calls whose outcome is unknown. Only one that the kill caught running may be."""
    found = [(name, items) for name, items in own_calls(trial) if items[-1].event.outcome == "unknown"]
    for name, (start, then, *_) in found:
        assert start.position <= trial.killed_after < then.position and then.event.type == "tool_call_end", name
    return Counter(name for name, _ in found)


def assert_calls_ran_once(trial, runs, expected):
    unknown = interrupted(trial)
    known = Counter(name for name, _ in own_calls(trial) if name != "pick_date") - unknown
    assert known <= Counter(runs) <= known + unknown
    assert trial.outcome.status == "completed" and ("unknown: " in trial.outcome.text) == bool(unknown)
    assert unknown or trial.outcome.text == expected


def assert_each_turn_ended_once(trial):
    for operation_id, items in trial.turns.items():
        assert trial.events("message_end", operation_id) == [items[-1].event]
        for kind in ("tool_call_start", "call_pending", "tool_call_end", "approval_requested", "approval_decided"):
            assert {*Counter(it.tool_call_id for it in trial.events(kind, operation_id)).values()} <= {1}, kind
        if items[-1].event.status == "completed":
            [answer] = trial.events("assistant_message", operation_id)
            assert standing_text(items) == answer.text.replace("\n\n", "")


def standing_text(items):
    kept = []
    for item in items:
        if item.event.type == "assistant_delta":
            kept.append(item)
        elif item.event.type == "attempt_superseded":
            kept = [delta for delta in kept if delta.originator_version <= item.event.after_version]
    return "".join(delta.event.text for delta in kept)


def assert_children_are_whole(trial):
    """One child for each call that delegated, and the turn at the top has each of its events once."""
    root = trial.outcome.operation_id
    children = [call.child_id for call in trial.events("call_pending") if call.kind == "child"]
    assert sorted([root, *children]) == sorted(trial.turns)
    for child in children:
        copied = [it.version for it in trial.events("child_event", root) if it.operation_id == child]
        assert copied == sorted(set(copied))
        if trial.outcome.status == "completed":
            shown = ("assistant_delta", "usage", "assistant_message", "message_end")
            assert {item.originator_version for item in trial.turns[child] if item.event.type in shown} <= {*copied}


async def assert_usage_adds_up(trial):
    for operation_id in trial.turns:
        if requests := trial.events("model_request", operation_id):
            assert [it.attempt for it in trial.events("usage", operation_id)] == [it.attempt for it in requests]
    billed, client = trial.events("usage"), trial.client
    assert {row.model: row.calls for row in await client.usage(by=["model"])} == Counter(it.model for it in billed)
    view = await client.operation(trial.outcome.operation_id)
    assert (view.usage.calls, view.usage.input_tokens) == (len(billed), sum(it.input_tokens for it in billed))
    assert len(trial.outcome.usage) == len(billed)


WAITS = {
    "approval": (doing("refund"), "ok: refunded"),
    "deferred": (doing("export"), "ok: given"),
    "client": (doing("pick_date"), "ok: given"),
    "child": (doing(delegating("one")), "ok: re: one"),
    "approval in a child": (doing(delegating(doing("refund"))), "ok: ok: refunded"),
    "tree": (doing(delegating(doing(delegating(doing("export")))), "pick_date"), "ok: ok: ok: given | ok: given"),
}


@pytest.mark.parametrize("kind", WAITS)
async def test_a_wait(kill_everywhere, desk, kind):
    message, expected = WAITS[kind]
    await kill_everywhere(message, lambda trial: assert_calls_ran_once(trial, desk.runs, expected))


async def test_a_wait_that_times_out(kill_everywhere, desk):
    expected = "error: No result came in time. The call may still take effect."
    await kill_everywhere(
        doing(("export", {"timeout": 0.02})),
        lambda trial: assert_calls_ran_once(trial, desk.runs, expected),
        turn={"answers": False},
    )


async def test_a_cancel_of_a_parent(kill_everywhere, desk):
    @tool(idempotent=True)
    async def hang() -> str:
        """Never ends."""
        await stall()

    async def cancel_once_asked(client, message):
        turn = await started(client, message)
        async for item in client.subscribe(turn):
            # A call that the kill interrupted has no child, so there may be no approval.
            if item.event.type in ("approval_requested", "tool_call_end"):
                await client.cancel_chat_operation(turn)
        return await client.wait(turn)

    def check(trial):
        assert "refund" not in desk.runs and desk.runs.count("delegate") <= 2
        if trial.events("approval_requested"):
            assert {end.status for end in trial.events("message_end")} == {"cancelled"}

    message = doing(delegating(doing("hang")), delegating(doing("refund")))
    await kill_everywhere(message, check, user=cancel_once_asked, tools=[hang, *desk.tools])


async def test_a_cancel_that_comes_while_the_worker_is_dead(kill_everywhere, desk):
    users = set()

    async def cancel_after_the_kill(client, message):
        if client.user_id in users:
            await client.cancel_chat_operation(await started(client, message))
        users.add(client.user_id)
        return await attend(client, message)

    def check(trial):
        assert {end.status for end in trial.events("message_end")} <= {"cancelled", "completed"}
        assert {*Counter(desk.runs).values()} <= {1}
        assert "refund" not in desk.runs or any(it.approved for it in trial.events("approval_decided"))

    await kill_everywhere(doing(delegating(doing("refund"))), check, user=cancel_after_the_kill)


def assert_steps_ran_once(trial, runs):
    """`charge` may not run again, and `look` may. Gives whether the kill caught `charge` running."""
    [items] = trial.turns.values()
    ends = {item.event.name: item.position for item in items if item.event.type == "step_ended"}
    assert runs.count("look") in ((1,) if ends["look"] <= trial.killed_after else (1, 2))
    if "charge" in ends:
        assert runs.count("charge") == 1
    else:
        *_, start = (item for item in items if item.event.type == "step_started")
        assert runs.count("charge") <= 1 and start.event.name == "charge" and start.position <= trial.killed_after
    return "charge" not in ends


async def test_an_agent_that_takes_steps(kill_everywhere, desk):
    class Own:
        async def run(self, ctx):
            yield "Looking. "
            await ctx.step("look", desk.runs.append, "look", idempotent=True)
            yield ToolCallStartEvent(tool_call_id="c", tool_name="charge")
            await ctx.step("charge", desk.runs.append, "charge")
            yield ToolResultEvent(tool_call_id="c", result="ok")
            for item in ("Paid", UsageEvent(input_tokens=3), ExtensionEvent(name="paid", payload=1), " in", " full."):
                yield item
                await asyncio.sleep(0.01)

    def check(trial):
        if assert_steps_ran_once(trial, desk.runs):
            assert trial.outcome.error.code == "step_interrupted"
        else:
            assert trial.outcome.text == "Looking. \n\nPaid in full."
            assert [len(trial.events(once)) for once in ("usage", "extension", "tool_call_end")] == [1, 1, 1]

    await kill_everywhere("Pay", check, agent=Own(), model=None, tools=[], domains=[])


async def test_a_tool_that_takes_steps(kill_everywhere, desk):
    @tool
    async def pay(ctx: ToolContext) -> str:
        """Pay."""
        await ctx.step("look", desk.runs.append, "look", idempotent=True)
        await ctx.step("charge", desk.runs.append, "charge")
        return "paid"

    def check(trial):
        if not trial.events("step_started"):  # Nothing shows yet that the tool may run again.
            assert interrupted(trial) == {"pay": 1} and desk.runs == []
        elif assert_steps_ran_once(trial, desk.runs):
            assert interrupted(trial) == {"pay": 1}
        else:
            assert trial.outcome.text == "ok: paid"

    await kill_everywhere(doing("pay"), check, tools=[pay])


async def test_a_fallback_and_a_rejected_answer(kill_everywhere):
    async def down(request):
        yield "Half"
        raise ModelError("Down.")

    async def backup(request):
        yield "7" if len(request.messages) > 1 else "seven"

    def check(trial):
        assert (trial.outcome.output, trial.outcome.model) == (7, "backup")
        assert [len(trial.events(once)) for once in ("fell_back", "notice", "answer_rejected")] == [1, 1, 1]

    model = Fallback(ScriptedModel(down, id="primary"), ScriptedModel(backup, id="backup"))
    await kill_everywhere("Count", check, turn={"output_type": {"type": "integer"}}, model=model)


async def test_a_retry_and_calls_in_order(kill_everywhere):
    runs, asked = [], []

    def in_order(name, **options):
        async def run() -> str:
            """Note the run."""
            runs.append(name)
            return name

        return tool(name=name, sequential=True, **options)(run)

    async def busy_at_first(request):
        asked.append(request)
        if len(asked) == 1:
            raise ModelError("Overloaded", retryable=True)
        if request.messages[-1].role == "user":
            for name in ("pay", "read", "list"):
                yield ToolCall(name)
        else:
            yield "Done."

    def check(trial):
        assert trial.outcome.text == "Done."
        assert runs.count("pay") <= 1 and runs[-2:] == ["read", "list"]
        discarded = {event.attempt for event in trial.events("attempt_superseded")}
        assert {event.attempt for event in trial.events("attempt_failed")} <= discarded
        assert trial.events("calls_sequenced")
        runs.clear()
        asked.clear()

    tools = [in_order("pay"), in_order("read", idempotent=True), in_order("list", idempotent=True)]
    await kill_everywhere("Go", check, model=ScriptedModel(busy_at_first), tools=tools)


async def test_a_turn_that_makes_room(kill_everywhere, desk):
    @tool(idempotent=True)
    def page(number: int) -> str:
        """A long page."""
        return "x" * 4_000

    async def read(request):
        if request.purpose == "summary":
            yield "Pages."
            return
        calls = [call for message in request.messages for call in message.tool_calls]
        number = calls[-1].arguments["number"] + 1 if calls else 0
        yield ToolCall("page", {"number": number}, id=f"c{number}") if number < 4 else "Done."

    def check(trial):
        assert (trial.outcome.text, len(trial.events("tool_call_end"))) == ("Done.", 4) and trial.events("room_made")
        assert {*Counter(notice.code for notice in trial.events("notice")).values()} == {1}

    await kill_everywhere("Read", check, model=ScriptedModel(read, context_window=4_000), tools=[page])
