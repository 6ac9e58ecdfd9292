"""What an unfinished turn is doing, and what the log keeps of a failed model call."""

import io
import math

import pytest

from tests.support.inspector import refund
from tests.support.lifecycle import exported
from tests.support.strict_provider import HttpError
from tests.support.strict_provider.fixtures import provider  # noqa: F401
from tests.support.strict_provider.server import KEY
from tests.support.turns import assert_sound, crash, eventually, scripted, stall, until
from tests.support.waiting import Desk, delegating, doing
from turnlog.domain.errors import ModelError
from turnlog.testing import ToolCall


async def progress(api, operation_id):
    return (await api.get(f"{api.url}/_inspector/turns/{operation_id}/progress")).json()


async def waited_for(api, operation_id):
    tree = (await api.get(f"{api.url}/_inspector/turns/{operation_id}/tree")).json()
    return [[call["kind"] for call in turn["waitsFor"]] for turn in tree]


async def reaches(api, operation_id, state):
    async def there():
        found = await progress(api, operation_id)
        return found["state"] == state and found

    return await eventually(there)


async def test_each_way_of_being_unfinished_has_its_own_state(make_service, make_app):
    arguments = {"model": scripted([ToolCall("refund", {"order": 1}, id="c1")], ["Paid", stall]), "tools": [refund]}
    service = await make_service(**arguments, worker=False)
    api = service.api
    first = await api.start("Refund", "s")
    assert (await progress(api, first))["state"] == "no worker"

    worker = await make_app(**arguments)
    waiting = await reaches(api, first, "waiting")
    assert waiting["text"] == "It waits for the approval of refund."
    assert waiting["since"] < waiting["until"]
    await worker.__aexit__(None, None, None)
    await service.app.as_user("t1", "u1").decide(first, "c1")
    due = await progress(api, first)
    assert due["state"] == "no worker"
    assert await waited_for(api, first) == [[]]
    assert due["since"] > waiting["since"]

    worker = await make_app(**arguments, lease_seconds=1)
    await until(service.app.as_user("t1", "u1"), first, "assistant_delta")
    await reaches(api, first, "running")
    second = await api.start("And?", "s")
    assert (await progress(api, second))["state"] == "queued"
    crash(worker)
    await reaches(api, first, "abandoned")

    assert (await progress(service.as_user(user="u2"), first))["status"] == 404
    assert (await progress(service.as_user("t2", admin=True), first))["status"] == 404
    await make_app(model=scripted(["Done"]), tools=[refund])
    assert await reaches(api, second, "ended") == {"state": "ended"}
    await assert_sound(service.app)


async def test_a_childs_approved_call_is_not_said_to_wait_for_approval(make_service, make_app):
    worker = await make_app(**Desk().arguments)
    outcome = await worker.as_user("t1", "u1").ask(doing(delegating(doing("refund"))), "s")
    await worker.__aexit__(None, None, None)
    service = await make_service(**Desk().arguments, worker=False)
    parent, call = outcome.operation_id, outcome.approvals[0].tool_call_id
    waiting = await progress(service.api, parent)
    assert waiting["text"] == f"It waits for the approval of refund in {call.partition(':')[0]}."

    assert await waited_for(service.api, parent) == [["child", "approval"], ["approval"]]
    await service.app.as_user("t1", "u1").decide(parent, call)
    assert await waited_for(service.api, parent) == [["child"], []]
    due = await progress(service.api, parent)
    assert (due["state"], due["text"]) == ("no worker", "Its child is ready to go on, but no worker has taken it yet.")
    assert due["since"] > waiting["since"]
    await make_app(**Desk().arguments)
    await reaches(service.api, parent, "ended")
    await assert_sound(service.app)


async def test_a_retry_logs_the_providers_words_for_operators(quick_service, provider):  # noqa: F811
    provider.queue(HttpError(529, f"Overloaded, {KEY}", {"retry-after": "50"}))
    service = await quick_service(model=provider.model("anthropic"))
    turn = await service.api.start()

    seen = await reaches(service.api, turn, "retrying")
    assert seen["text"].startswith("The provider is busy. Trying again in ")
    assert "Overloaded" not in seen["text"]
    assert "Overloaded" in (await progress(service.as_user(user="op", admin=True), turn))["text"]
    [failure] = [item.event for item in await service.app.replay(turn) if item.type == "attempt_failed"]
    assert (failure.attempt, failure.status, failure.retry_after, failure.wait) == (1, 529, 50, 50)
    assert failure.internal
    assert failure.message.endswith("(HTTP 529): Overloaded, [key]")
    await service.app.cancel(turn)
    await reaches(service.api, turn, "ended")
    await assert_sound(service.app)


async def test_the_words_are_bounded_and_a_last_failure_has_no_wait(quick_service):
    service = await quick_service(
        model=scripted([ModelError("x" * 100_000, retryable=True)]), model_retries=1, retry_seconds=0.001
    )
    turn = await service.app.as_user("t1", "u1").ask("Hi", "s")
    failures = [item.event for item in await service.app.replay(turn.operation_id) if item.type == "attempt_failed"]
    assert [failure.wait is None for failure in failures] == [False, True]
    assert all(len(failure.message) <= 2_000 for failure in failures)
    await assert_sound(service.app)


@pytest.mark.parametrize("asked", [math.inf, math.nan])
async def test_an_odd_failure_is_logged_and_the_turn_ends_with_it(quick_service, open_app, asked):
    failure = ModelError("Half a pair \ud83d and \0", retryable=True, retry_after=asked)
    service = await quick_service(model=scripted([failure]), model_retries=0)
    turn = await service.app.as_user("t1", "u1").ask("Hi", "s")
    events = {item.type: item.event for item in await service.app.replay(turn.operation_id)}
    assert (events["error"].code, events["attempt_failed"].message) == ("model_error", events["error"].message)
    assert events["attempt_failed"].retry_after is None
    await (await open_app(":memory:", worker=False)).import_(io.BytesIO(await exported(service.app)))
    await assert_sound(service.app)
