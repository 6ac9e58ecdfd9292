"""Cancels, queues, approvals and recovery, between two applications on one database."""

import asyncio

import pytest

from tests.support.inside import sql_store
from tests.support.turns import assert_sound, collect, crash, eventually, of_type, said, scripted, stall, until
from turnlog import ConversationBusyError, ForbiddenError, NotFoundError, tool
from turnlog.testing import ScriptedModel, ToolCall


def calling(*calls):
    """Makes these calls, and then says what came of them."""

    async def script(request):
        if request.messages[-1].role == "tool":
            yield " ".join(part.outcome for part in request.messages[-1].parts)
        elif request.messages[-1].text == "Go":
            for call in calls:
                yield call
        else:
            yield "Fine."

    return ScriptedModel(script)


@pytest.fixture
def refund():
    paid = []

    @tool(needs_approval=lambda amount: amount > 1)
    async def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    refund.function.paid = paid
    return refund


async def test_a_cancel_from_elsewhere_keeps_the_partial_text(make_app):
    model = scripted(["Boil the water, then", stall], ["Next."])
    app, other = await make_app(model=model), await make_app(worker=False)
    client, remote = app.as_user("t", "u"), other.as_user("t", "u")
    operation_id, stream_id = await client.start_chat_stream("Tea?")
    await until(remote, operation_id, "assistant_delta")
    assert not await other.as_user("t", "someone else").cancel_chat_operation(operation_id)
    assert await remote.cancel_chat_operation(operation_id)
    outcome = await remote.wait(operation_id)
    assert (outcome.status, outcome.text, outcome.usage[0].estimated) == ("cancelled", "Boil the water, then", True)
    assert not await remote.cancel_chat_operation(operation_id)
    await remote.ask("And?", stream_id)
    assert said(model.requests[1])[1] == ("assistant", "Boil the water, then")
    await assert_sound(app)


async def test_messages_from_two_processes_run_one_at_a_time_in_order(make_app):
    async def script(request):
        await asyncio.sleep(0.005)
        yield str(len(request.messages))

    clients = [(await make_app(model=ScriptedModel(script))).as_user("t", "u") for _ in range(2)]
    outcomes = await asyncio.gather(*(clients[n % 2].ask("Hi", stream_id="s") for n in range(10)))
    assert sorted(int(outcome.text) for outcome in outcomes) == list(range(1, 20, 2))


async def test_one_idempotency_key_is_one_turn(make_app):
    clients = [(await make_app()).as_user("t", "u") for _ in range(2)]
    starts = await asyncio.gather(*(clients[n % 2].start_chat_stream("Hi", idempotency_key="k") for n in range(6)))
    assert len(set(starts)) == 1
    assert len(await clients[0].conversations()) == 1


async def test_reject_and_interrupt(make_app):
    client = (await make_app(model=scripted(["Well", stall], ["Second."]))).as_user("t", "u")
    first, stream_id = await client.start_chat_stream("One")
    await until(client, first, "assistant_delta")
    queued, _ = await client.start_chat_stream("Two", stream_id)
    with pytest.raises(ConversationBusyError):
        await client.start_chat_stream("No", stream_id, on_busy="reject")
    assert (await client.ask("Three", stream_id, on_busy="interrupt")).text == "Second."
    assert [(await client.wait(turn)).status for turn in (first, queued)] == ["cancelled", "cancelled"]


async def test_a_waiting_turn_holds_no_worker_and_its_call_runs_once(make_app, refund):
    model = calling(ToolCall("refund", {"amount": 5}), ToolCall("refund", {"amount": 1}))
    first = await make_app(model=model, tools=[refund])
    waiting = await first.as_user("t", "u").ask("Go")
    assert (waiting.status, refund.function.paid) == ("waiting", [1])
    assert [(lease.state, lease.worker) for lease in sql_store(first).leases.unfinished()] == [("waiting", None)]
    await first.__aexit__()
    app = await make_app(model=model, tools=[refund])
    client, call = app.as_user("t", "u"), waiting.approvals[0].tool_call_id
    with pytest.raises(NotFoundError):
        await app.as_user("t", "other").decide(waiting.operation_id, call)
    assert sorted(await asyncio.gather(*(client.decide(waiting.operation_id, call) for _ in "12"))) == [False, True]
    assert (await client.wait(waiting.operation_id)).text == "ok ok"
    assert refund.function.paid == [1, 5]
    await assert_sound(app)


@pytest.mark.parametrize("how", ["deny", "expire", "next message", "cancel"])
async def test_a_call_that_is_not_approved_never_runs(make_app, refund, how):
    timeout = 0.2 if how == "expire" else 600
    app = await make_app(
        model=calling(ToolCall("refund", {"amount": 5})), tools=[refund], approval_timeout_seconds=timeout
    )
    client = app.as_user("t", "u")
    operation_id, stream_id = await client.start_chat_stream("Go")
    request = await until(client, operation_id, "approval_requested")
    if how == "deny":
        await client.decide(operation_id, request.tool_call_id, approve=False)
    elif how == "cancel":
        await client.cancel_chat_operation(operation_id)
    elif how == "next message":
        await client.start_chat_stream("Never mind", stream_id)
    events = await collect(client, operation_id)
    assert [end.outcome for end in of_type(events, "tool_call_end")] == ["denied"]
    assert events[-1].status == ("cancelled" if how == "cancel" else "completed")
    assert refund.function.paid == []
    assert (await client.ask("Thanks", stream_id)).text == "Fine."
    await assert_sound(app)


async def test_an_operators_call_is_not_the_users_to_approve(make_app):
    wipe = tool(name="wipe", needs_approval=True, approver="operator")(lambda: "wiped")
    app = await make_app(model=calling(ToolCall("wipe", {})), tools=[wipe])
    client = app.as_user("t", "u")
    waiting = await client.ask("Go")
    with pytest.raises(ForbiddenError):
        await client.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    assert await app.decide(waiting.operation_id, waiting.approvals[0].tool_call_id, actor="ops")
    assert (await client.wait(waiting.operation_id)).text == "ok"


async def test_after_a_crash_only_an_idempotent_tool_runs_again(make_app):
    runs = []

    def counted(name, **options):
        async def run():
            runs.append(name)
            if name != "quick" and runs.count(name) == 1:
                await stall()

        return tool(name=name, **options)(run)

    names = ("quick", "unsafe", "safe")
    tools = [counted(name, idempotent=name == "safe") for name in names]
    arguments = {"model": calling(*(ToolCall(name, {}) for name in names)), "tools": tools}
    dying = await make_app(**arguments, lease_seconds=0.3)
    operation_id, _ = await dying.as_user("t", "u").start_chat_stream("Go")
    await until(dying, operation_id, "tool_call_end")
    crash(dying)
    app = await make_app(**arguments)
    assert (await app.as_user("t", "u").wait(operation_id)).text == "ok unknown ok"
    assert sorted(runs) == ["quick", "safe", "safe", "unsafe"]
    await assert_sound(app)


async def test_closing_hands_a_turn_over_without_waiting_for_its_lease(make_app):
    leaving = await make_app(model=scripted(["The total is", stall]), lease_seconds=3_600)
    operation_id, _ = await leaving.as_user("t", "u").start_chat_stream("Sum?")
    await until(leaving, operation_id, "assistant_delta")
    await leaving.__aexit__()
    app = await make_app(model=scripted(["It is 12."]))
    events = await collect(app.as_user("t", "u"), operation_id)
    assert [event.attempt for event in of_type(events, "usage")] == [1, 2]
    assert [event.attempt for event in of_type(events, "attempt_superseded")] == [1]
    assert of_type(events, "assistant_message")[0].text == "It is 12."


async def test_a_turn_that_kills_three_workers_fails(make_app):
    operation_id, stream_id = await (await make_app(worker=False)).as_user("t", "u").start_chat_stream("Poison")
    for _ in range(3):
        reached = asyncio.Event()

        async def reach(reached=reached):
            reached.set()

        victim = await make_app(model=scripted([reach, stall]), lease_seconds=0.4)
        await asyncio.wait_for(reached.wait(), 30)
        crash(victim)
    app = await make_app()
    outcome = await app.as_user("t", "u").wait(operation_id)
    assert (outcome.status, outcome.error.code, len(outcome.usage)) == ("failed", "worker_lost", 3)
    assert (await app.as_user("t", "u").ask("Again", stream_id)).status == "completed"
    await assert_sound(app)


async def test_only_workers_of_the_turns_application_run_it(make_app):
    await make_app(name="billing", model=scripted(["billing"]))
    client = (await make_app(name="support", worker=False)).as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("Hi")
    # The billing worker found a turn that came due later, so it has seen this one and left it.
    later = await (await make_app(name="billing", worker=False)).as_user("t", "u").ask("Hi")
    assert later.text == "billing"
    states = {turn.operation_id: turn.state for turn in (await (await make_app(worker=False)).status()).unfinished}
    assert states == {operation_id: "queued"}
    await make_app(name="support", model=scripted(["support"]))
    assert (await client.wait(operation_id)).text == "support"


async def test_a_worker_runs_as_many_turns_as_its_cap_and_no_more(make_app):
    running, most, go_on = 0, 0, asyncio.Event()

    async def script(request):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await go_on.wait()
        running -= 1
        yield "ok"

    app = await make_app(model=ScriptedModel(script), max_running_turns=3)
    client = app.as_user("t", "u")
    started = await asyncio.gather(*(client.start_chat_stream("Hi") for _ in range(15)))
    await eventually(lambda: running >= 3)
    turns = (await app.status()).turns
    assert (turns.running, turns.queued) == (3, 12)
    go_on.set()
    assert {(await client.wait(turn.operation_id)).text for turn in started} == {"ok"}
    assert most == 3


async def test_a_subscriber_can_resume_after_any_event(make_app):
    async def pause():
        await asyncio.sleep(0.001)

    app = await make_app(model=scripted([item for n in range(60) for item in (f"{n} ", pause)]), commit_window_ms=0)
    readers = [app.as_user("t", "u"), (await make_app(worker=False)).as_user("t", "u")]
    operation_id, _ = await readers[0].start_chat_stream("Count")
    seen = []
    while not seen or seen[-1].event.type != "message_end":
        async for item in readers[len(seen) % 2].subscribe(operation_id, after=seen[-1].version if seen else 0):
            seen.append(item)
            break
    assert [item.event for item in seen] == await collect(readers[1], operation_id)
    assert await collect(readers[1], operation_id, after=seen[-1].version) == []
    assert await collect(readers[0], operation_id, after=10**9) == []
