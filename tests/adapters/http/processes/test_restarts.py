"""Turns whose server is stopped, killed or suspended."""

import asyncio
import signal
from contextlib import aclosing

import httpx
import pytest

from tests.adapters.http.processes.kitchen import counted, plan, runs
from tests.support.cli import turnlog
from tests.support.service import data_of, text_of
from tests.support.strict_provider import Call, Redacted, Stall, Text, Thinking, Usage
from tests.support.turns import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def outcomes(frames):
    names = {start["id"]: start["name"] for start in data_of(frames, "tool_call_start")}
    return sorted((names[end["id"]], end["outcome"]) for end in data_of(frames, "tool_call_end"))


async def test_signed_thinking_and_a_cancelled_answer_survive_restarts(start_strict, provider, dsn, tmp_path, goes_on):
    thinking = [Thinking("First."), Call("quick"), Redacted(), Thinking("Then.  "), Call("nap", {"seconds": 600})]
    stall = Stall()
    provider.queue(thinking, [Usage(input=40), Text("Boil the water, then"), stall])
    server = await start_strict()
    operation_id = await server.api.start("Tea?", "s")
    await server.api.frames(operation_id, until="tool_call_end")
    await eventually(lambda: "nap" in runs(tmp_path))
    await server.restart()

    await server.api.frames(operation_id, until="assistant_delta")
    blocks = provider.requests[1].messages[1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "tool_use", "redacted_thinking", "thinking", "tool_use"]
    assert (blocks[0]["thinking"], blocks[3]["thinking"]) == ("First.", "Then.  ")
    cancelled = await asyncio.to_thread(turnlog, "cancel", operation_id, "--dsn", dsn, "--json", cwd=tmp_path)
    assert cancelled.json()["cancelled"] is True
    assert outcomes(await server.api.frames(operation_id)) == [("nap", "unknown"), ("quick", "ok")]
    await eventually(stall.hung_up.is_set)
    await server.restart()

    answer = (await server.api.read("/streams/s/messages"))["items"][1]
    assert (answer["content"], answer["status"]) == ("Boil the water, then", "cancelled")
    assert answer["usage"]["inputTokens"] == 10 + 40
    await goes_on(server.api)
    assert "Boil the water, then" in provider.requests[-1].text
    assert (sorted(runs(tmp_path)), provider.rejections) == (["nap", "quick"], [])


async def test_approvals_wait_through_a_restart(start_strict, provider, tmp_path, goes_on):
    provider.respond = lambda received: "OK." if received.follows_tools else Call("refund", {"amount": 500})
    provider.queue(Call("refund", {"amount": 5}, id="five"), [Call("quick"), Call("refund", {"amount": 7}, id="seven")])
    server, waiting = await start_strict(), []
    for stream in ("approved", "denied"):
        waiting.append(await server.api.start("Refund me", stream))
        await server.api.frames(waiting[-1], until="turn_waiting")
    await server.restart()

    approved, denied = waiting
    twice = [server.api.post(f"/operations/{approved}/approvals/five", json={"approve": True}) for _ in range(2)]
    assert sorted(response.json()["decided"] for response in await asyncio.gather(*twice)) == [False, True]
    assert outcomes(await server.api.frames(approved)) == [("refund", "ok")]
    await server.api.post(f"/operations/{denied}/approvals/seven", json={"approve": False})
    assert outcomes(await server.api.frames(denied)) == [("quick", "ok"), ("refund", "denied")]
    results = provider.requests[-1].messages[-1]["content"]
    assert len(results) == 2 and "the real result" in str(results[0]) and results[1]["tool_use_id"] == "seven"
    assert runs(tmp_path) == ["quick", "refund 5"]
    provider.queue("Fine.", "Fine.")
    for stream in ("approved", "denied"):
        await goes_on(server.api, stream)
    assert provider.rejections == []


async def test_a_lease_outlasts_a_blocking_tool_and_fences_a_suspended_owner(start, operator, tmp_path, goes_on):
    owner = await start()
    patient = await owner.api.start(plan(("block", {"seconds": 7})), "s")
    other = await start()
    frames = await other.api.frames(patient)
    assert (outcomes(frames), runs(tmp_path)) == ([("block", "ok")], ["block"])

    await other.stop()
    operation_id = await owner.api.start(plan(("block", {"seconds": 3})), "s")
    await eventually(lambda: len(runs(tmp_path)) == 2)
    await suspend(owner, operator)
    await other.start()
    frames = await other.api.frames(operation_id)
    logged = await operator.replay(operation_id)
    owner.send_signal(signal.SIGCONT)
    assert await owner.api.frames(operation_id) == await other.api.frames(operation_id)
    assert (outcomes(frames), len(data_of(frames, "message_end"))) == ([("block", "unknown")], 1)
    await goes_on(owner.api)
    assert await owner.stop() == 0
    assert (len(await operator.replay(operation_id)), len(runs(tmp_path))) == (len(logged), 2)


async def suspend(server, operator):
    """At a moment when it holds no write lock: SQLite has no way to take that from a suspended process."""
    while True:
        server.send_signal(signal.SIGSTOP)
        write = asyncio.create_task(operator.as_user("t1", "u1").rename("s", "Still writable"))
        if (await asyncio.wait([write], timeout=1))[0]:
            return write.result()
        server.send_signal(signal.SIGCONT)
        await write


async def test_sigterm_lets_a_turn_finish_for_its_subscriber(start, tmp_path):
    server = await start(drain_seconds=60)
    operation_id = await server.api.start(plan(deltas=2, gate="go"))
    async with aclosing(server.api.follow(operation_id)) as frames:
        await anext(frames)
        server.send_signal(signal.SIGTERM)
        await eventually(lambda: refuses(server))
        (tmp_path / "go").touch()
        rest = [frame async for frame in frames]
    assert (text_of(rest), rest[-1].data["status"]) == (counted(2), "completed")
    assert await asyncio.to_thread(server.process.wait, 60) == 0


async def refuses(server):
    try:
        await asyncio.wait_for(server.api.get(f"{server.url}/healthz"), 2)
    except httpx.TransportError:
        return True
    except TimeoutError:  # One that connects just as the server stops listening may get no answer.
        pass
    return False


async def test_sigterm_hands_a_long_turn_over_and_makes_its_subscriber_retry(start, tmp_path, goes_on):
    server = await start(drain_seconds=0.1, lease_seconds=600)
    operation_id, seen = await server.api.start(plan(deltas=2, gate="go"), "s"), []
    with pytest.raises(httpx.TransportError):
        async for frame in server.api.follow(operation_id):
            seen.append(frame)
            if frame.event == "assistant_delta":
                server.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(server.process.wait, 60) == 0
    assert "Traceback" not in server.output and "ERROR" not in server.output
    (tmp_path / "go").touch()
    await server.start()
    rest = await server.api.frames(operation_id, max(frame.id or 0 for frame in seen))
    assert len(data_of(seen + rest, "attempt_superseded")) == 1
    assert text_of(rest) == data_of(rest, "assistant_message")[0]["content"] == counted(2)
    await goes_on(server.api)
