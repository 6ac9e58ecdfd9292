"""In a rolling deploy, a turn is left to a worker that has its domain and its named model."""

import asyncio

import pytest
from structlog.testing import capture_logs

from tests.commands.test_life_of_a_turn import calling
from tests.support.inside import sql_store
from tests.support.turns import assert_sound, collect, eventually, of_type, scripted, until
from turnlog import Domain, tool
from turnlog.testing import ToolCall

BILLING = Domain("billing", "You bill.")


def new_release():
    return {"model": scripted(["new"]), "domains": [BILLING], "models": [scripted(["local"], id="local/small")]}


def claims(app, operation_id):
    return len(sql_store(app).read(operation_id, types=["turn_claimed"]))


@pytest.fixture
async def server(make_app):
    return await make_app(worker=False, **new_release())


async def assert_goes_on(server, stream_id):
    assert (await server.as_user("t", "u").ask("Next", stream_id)).status == "completed"
    await assert_sound(server)


@pytest.mark.parametrize(
    ("asked", "needs", "answer"),
    [
        ({"domain": "billing"}, "needs domain 'billing'", "new"),
        ({"model_override": "local/small"}, "needs domain 'generic' and model 'local/small'", "local"),
    ],
)
async def test_a_turn_waits_in_plain_sight_for_a_worker_that_knows_it(make_app, server, asked, needs, answer):
    client = server.as_user("t", "u")
    turn, stream_id = await client.start_chat_stream("Hi", **asked)
    with capture_logs() as logs:
        for _ in range(4):
            await make_app(model=scripted(["old"]), max_running_turns=1)
        assert (await until(server, turn, "notice")).code == "waiting_for_worker"
        assert [(await client.ask("Hi")).text for _ in range(5)] == ["old"] * 5
    assert [line["needs"] for line in logs if line["event"] == "turn_passed_on"] == [needs]
    assert [(item.state, item.worker) for item in (await server.status()).unfinished] == [("queued", needs)]
    assert claims(server, turn) == 1

    await make_app(**new_release())
    assert (await client.wait(turn)).text == answer
    await assert_goes_on(server, stream_id)


async def test_workers_that_each_have_half_of_what_it_needs_do_not_toss_it_about(make_app, server):
    client = server.as_user("t", "u")
    await make_app(**new_release() | {"domains": []})
    await make_app(**new_release() | {"models": []})
    turn, _ = await client.start_chat_stream("Hi", domain="billing", model_override="local/small")
    await until(server, turn, "notice")
    assert [(await client.ask("Hi")).text for _ in range(5)] == ["new"] * 5
    assert claims(server, turn) == 1
    await make_app(**new_release())
    assert (await client.wait(turn)).text == "local"


async def test_a_cancel_ends_a_turn_that_no_worker_knows(make_app, server):
    client = server.as_user("t", "u")
    await make_app()
    turn, stream_id = await client.start_chat_stream("Hi", domain="billing")
    await until(server, turn, "notice")
    assert await client.cancel_chat_operation(turn)
    assert (await collect(client, turn))[-1].status == "cancelled"
    await assert_goes_on(server, stream_id)


async def test_in_the_end_a_turn_that_no_worker_knows_fails_and_says_why(make_app, server):
    await make_app(pass_on_seconds=0.3)
    client = server.as_user("t", "u")
    turn, stream_id = await client.start_chat_stream("Hi", domain="billing")
    events = await collect(client, turn)
    assert [event.code for event in of_type(events, "notice")] == ["waiting_for_worker"]
    assert "Unknown domain 'billing'" in of_type(events, "error")[0].message
    await assert_goes_on(server, stream_id)


async def test_a_model_that_nobody_was_given_fails_at_once(make_app, server):
    await make_app()
    async with asyncio.timeout(30):
        outcome = await server.as_user("t", "u").ask("Hi", model_override="local/smal")
    assert outcome.error.code == "configuration_error"


async def test_passing_a_turn_on_between_its_approvals_loses_no_worker(make_app):
    @tool(needs_approval=True)
    async def refund() -> str:
        return "paid"

    calls = [ToolCall("refund", {}) for _ in range(4)]
    new = {"model": calling(*calls), "domains": [Domain("billing", "You bill.", [refund])]}
    server = await make_app(worker=False, **new)
    client = server.as_user("t", "u")
    turn, stream_id = await client.start_chat_stream("Go", domain="billing")
    await make_app()

    async def is_passed_on():
        return [item.worker for item in (await server.status()).unfinished] == ["needs domain 'billing'"]

    while True:
        await eventually(is_passed_on)
        knowing = await make_app(**new)
        outcome = await client.wait(turn)
        await knowing.__aexit__()
        if outcome.status != "waiting":
            break
        await client.decide(turn, outcome.approvals[0].tool_call_id, True)
    assert (outcome.status, outcome.text) == ("completed", "ok ok ok ok")
    await assert_goes_on(server, stream_id)


async def test_a_rerun_does_not_wait_for_another_worker(make_app):
    new = await make_app(**new_release())
    outcome = await new.as_user("t", "u").ask("Hi", domain="billing")
    old = await make_app(worker=False)
    async with asyncio.timeout(30):
        assert "Unknown domain" in (await old.rerun(outcome.operation_id)).difference.rerun
