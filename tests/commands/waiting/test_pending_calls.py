"""Calls whose result comes from the application or from the client."""

import asyncio

import pytest

from tests.support.guards import CARD, GUARDS, leaks
from tests.support.inside import parts
from tests.support.lifecycle import exported
from tests.support.turns import assert_sound, collect, crash, eventually, of_type, stall, until
from tests.support.waiting import Desk, doing
from turnlog import ConfigurationError, Deferred, InvalidInputError, LimitError, NotFoundError, ToolContext, tool


@pytest.fixture
def desk():
    return Desk()


@pytest.mark.parametrize(("name", "kind"), [("export", "deferred"), ("pick_date", "client")])
async def test_a_turn_waits_with_no_worker_and_a_result_counts_once(make_app, desk, name, kind):
    app = await make_app(**desk.arguments)
    client = app.as_user("t", "u")
    waiting = await client.ask(doing(name), "s")
    [call], turn = waiting.pending, waiting.operation_id
    assert (waiting.status, call.tool_call_id, call.tool_name, call.arguments, call.kind) == (
        "waiting",
        "c0",
        name,
        {},
        kind,
    )
    await eventually(lambda: not parts(app).worker.runners)
    assert [view.status for view in await client.active_operations()] == ["waiting"]

    elsewhere = await make_app(worker=False)
    with pytest.raises(NotFoundError):
        await elsewhere.as_user("t", "stranger").resolve(turn, "c0", "forged")
    with pytest.raises(NotFoundError):
        await client.resolve(turn, "c7", "unknown")
    resolvers = [it.as_user("t", "u").resolve for it in (app, elsewhere)] + [elsewhere.resolve]
    assert sorted(await asyncio.gather(*(resolve(turn, "c0", {"rows": 7}) for resolve in resolvers))) == [
        False,
        False,
        True,
    ]
    assert (await client.wait(turn)).text == 'ok: {"rows":7}'
    assert not await client.resolve(turn, "c0", "late")
    assert desk.runs == ["export"] * (kind == "deferred")
    assert (await app.rerun(turn)).difference is None
    assert '{"rows":7}' in str(await app.request(turn))
    await assert_sound(app)


async def test_each_kind_waits_beside_the_others(make_app, desk):
    client = (await make_app(**desk.arguments)).as_user("t", "u")
    waiting = await client.ask(doing("export", "pick_date", "refund"))
    turn = waiting.operation_id
    assert (sorted(it.tool_name for it in waiting.pending), len(waiting.approvals)) == (["export", "pick_date"], 1)
    with pytest.raises(NotFoundError):
        await client.resolve(turn, "c2", "approved by the back door")
    await client.resolve(turn, "c1", "No date", error=True)
    waiting = await client.wait(turn)
    assert ([it.tool_name for it in waiting.pending], len(waiting.approvals)) == (["export"], 1)
    await client.decide(turn, "c2")
    assert (await client.wait(turn)).approvals == ()
    await client.resolve(turn, "c0", "done")
    assert (await client.wait(turn)).text == "ok: done | error: No date | ok: refunded"


async def test_a_call_that_was_approved_may_go_on_to_wait(make_app, desk):
    @tool(needs_approval=True)
    def transfer() -> Deferred:
        """Start a transfer."""
        return Deferred()

    @tool(needs_approval=True, runs_on="client")
    def locate() -> str:
        """Where the user is."""

    client = (await make_app(**desk.arguments | {"tools": [transfer, locate]})).as_user("t", "u")
    turn = (await client.ask(doing("transfer", "locate"))).operation_id
    for call_id in ("c0", "c1"):
        await client.decide(turn, call_id)
    await eventually(lambda: _pending_count(client, turn, 2))
    for call_id in ("c0", "c1"):
        await client.resolve(turn, call_id, call_id)
    assert (await client.wait(turn)).text == "ok: c0 | ok: c1"


async def _pending_count(client, turn, count):
    return len((await client.wait(turn)).pending) == count


async def test_a_timeout_gives_the_model_an_error_and_a_late_result_changes_nothing(make_app, desk):
    app = await make_app(**desk.arguments, result_timeout_seconds=0.3)
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream(doing(("export", {"timeout": 0.05}), "pick_date"))
    assert (await until(client, turn, "assistant_message")).text.count("error: No result came in time") == 2
    assert not await client.resolve(turn, "c0", "late")
    await assert_sound(app)


async def test_a_result_past_the_deadline_is_late_though_no_worker_has_noticed(make_app, desk):
    app = await make_app(**desk.arguments)
    turn = (await app.as_user("t", "u").ask(doing(("export", {"timeout": 1})))).operation_id
    crash(app)
    await asyncio.sleep(1.05)
    assert not await app.resolve(turn, "c0", "late")


@pytest.mark.parametrize("then", ["defers", "returns", "crashes"])
async def test_a_result_may_come_before_the_tool_has_returned(make_app, desk, then):
    accepted = []

    @tool
    async def eager(ctx: ToolContext):
        """Its job is done before it returns."""
        accepted.append(await app.resolve(ctx.operation_id, ctx.tool_call_id, "early"))
        if then == "crashes":
            crash(app)
            await stall()
        return Deferred() if then == "defers" else "own"

    arguments = desk.arguments | {"tools": [eager], "lease_seconds": 0.3}
    app = await make_app(**arguments)
    turn, _ = await app.as_user("t", "u").start_chat_stream(doing("eager"))
    await eventually(lambda: accepted)
    events = await collect(await make_app(**arguments), turn)
    assert (accepted, events[-2].text) == ([True], "ok: own" if then == "returns" else "ok: early")
    assert [notice.code for notice in of_type(events, "notice")] == ["result_not_used"] * (then == "returns")
    await assert_sound(app)


async def test_the_next_message_ends_a_clients_call_and_queues_behind_a_deferred_one(make_app, desk):
    client = (await make_app(**desk.arguments)).as_user("t", "u")
    turn = (await client.ask(doing("export", "pick_date"), "s")).operation_id
    queued, _ = await client.start_chat_stream("Hello?", "s")
    assert [call.tool_name for call in (await client.wait(turn)).pending] == ["export"]
    await client.resolve(turn, "c0", "done")
    assert (await client.wait(queued)).text == "re: Hello?"
    assert (await client.wait(turn)).text == "ok: done | denied: The call got no result. The user sent another message."


@pytest.mark.parametrize("written", ["before", "after"])
async def test_a_tool_may_keep_its_approval_when_the_user_writes_again(make_app, desk, written):
    gate = asyncio.Event()

    @tool(needs_approval=True, on_new_message="wait")
    def wire() -> str:
        """Send money."""
        return "sent"

    app = await make_app(**desk.arguments | {"tools": [wire, *desk.tools]}, before_model_call=lambda ctx: gate.wait())
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream(doing("wire", "refund"), "s")
    if written == "after":
        gate.set()
        await client.wait(turn)
    queued, _ = await client.start_chat_stream("Any news?", "s")
    for number in range(64):  # The conversation is then loaded from a snapshot.
        await client.rename("s", str(number))
    gate.set()
    assert [it.tool_name for it in (await client.wait(turn)).approvals] == ["wire"]
    other = (await make_app(worker=False)).as_user("t", "u")
    await other.start_chat_stream("Hello?", "s")
    assert await other.decide(turn, "c0")
    assert (await client.wait(queued)).status == "completed"
    assert (await client.wait(turn)).text.startswith("ok: sent | denied")
    await assert_sound(app)


async def test_a_cancel_ends_the_wait(make_app, desk):
    app = await make_app(**desk.arguments)
    client = app.as_user("t", "u")
    turn = (await client.ask(doing("export"), "s")).operation_id
    await client.cancel_chat_operation(turn)
    assert not await client.resolve(turn, "c0", "late")
    assert (await client.wait(turn)).status == "cancelled"
    assert (await client.operation(turn)).tool_calls[0].outcome == "unknown"
    assert (await client.ask("Next", "s")).text == "re: Next"
    await assert_sound(app)


async def test_a_result_is_guarded_and_checked_before_it_is_stored(make_app, desk):
    app = await make_app(**desk.arguments, **GUARDS, max_tool_result_bytes=100)
    client = app.as_user("t", "u")
    turn = (await client.ask(doing("export"))).operation_id
    for result, error in ((object(), InvalidInputError), ("x" * 101, LimitError)):
        with pytest.raises(error):
            await client.resolve(turn, "c0", result)
    await client.resolve(turn, "c0", {"card": CARD})
    assert (await client.wait(turn)).text == 'ok: {"card":"[card]"}'
    assert not leaks(await exported(app))


def test_wrong_options_are_refused():
    for options in ({"runs_on": "browser"}, {"on_new_message": "keep"}, {"runs_on": "client", "timeout": 1e30}):
        with pytest.raises(ConfigurationError):
            tool(**options)(lambda: "")
    for timeout in (0, -1, "60", float("nan"), 1e30):
        with pytest.raises(InvalidInputError):
            Deferred(timeout)
