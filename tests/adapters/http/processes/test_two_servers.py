"""Two servers on one database, with no sticky routing."""

import asyncio
import itertools
from contextlib import aclosing

import pytest

from tests.adapters.http.processes.kitchen import counted, plan, runs
from tests.support import following
from tests.support.service import data_of, text_of
from tests.support.turns import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgres", "postgres and redis"])
def dsn(request):
    return request.getfixturevalue(f"{request.param.split()[0]}_dsn")


@pytest.fixture
async def servers(request, start):
    with_redis = "redis" in request.node.callspec.params["dsn"]
    settings = {"redis_url": request.getfixturevalue("redis_server").url} if with_redis else {}
    return await asyncio.gather(*(start(commit_window_ms=0, lease_seconds=15, **settings) for _ in range(2)))


async def test_either_server_serves_any_part_of_a_turn(servers, operator, tmp_path, goes_on):
    """One pair of processes serves these in turn, since starting it takes longer than any of them."""
    one, two = (server.api for server in servers)
    await resumes_on_alternating_servers(one, two)
    await runs_one_turn_at_a_time_and_one_for_each_key(one, two, operator)
    await cancels_from_the_other_server(one, two, tmp_path)
    await keeps_nul_characters(one, two)
    for stream in ("resumed", "contested", "cancelled", "nul"):
        await goes_on(two, stream)


async def test_two_followers_see_the_same_though_one_is_cut_off_every_few_events(servers, operator):
    one, two = (server.api for server in servers)
    client = operator.as_user("t1", "u1")
    await client.add_message("s", "Hello", role="assistant")

    async def cut_off():
        seen, drops = [], 0
        while not (seen and following.is_last(seen[-1])):
            got = await following.frames(two, "s", seen[-1].id if seen else None, most=2 + drops % 4)
            # As an EventSource does, it resumes from the last id. Frames that came after that come again.
            seen += reversed([*itertools.dropwhile(lambda frame: not frame.id, reversed(got))])
            drops += 1
        return seen, drops

    async def talk():
        turns = [await api.start(plan(("quick", {}), deltas=60, pause=0.004), "s") for api in (one, two)]
        for number in range(10):
            await client.add_message("s", f"Aside {number}")
            await two.patch("/streams/s", json={"title": f"Title {number}"})
        await client.wait((await client.trigger("s", "It is done.")).operation_id)
        await client.wait((await client.edit(turns[1], plan(deltas=5))).operation_id)
        await client.rename("s", following.END)

    steady, (broken, drops), _ = await asyncio.gather(following.frames(one, "s"), cut_off(), talk())
    assert broken == steady and drops > 15
    assert text_of(steady) == ("Working." + counted(60)) * 2 + counted(1) + counted(5)
    counts = {name: len(data_of(steady, name)) for name in ("message_remembered", "entry_forgotten", "message_end")}
    assert counts == {"message_remembered": 11, "entry_forgotten": 12, "message_end": 4}
    ends = [asyncio.create_task(following.frames(api, "s", steady[-1].id)) for api in (one, two)]
    await client.delete("s")
    first, second = await asyncio.gather(*ends)
    assert first == second and [frame.event for frame in first] == ["conversation_deleted"]


async def resumes_on_alternating_servers(one, two):
    operation_id = await one.start(plan(deltas=500, pause=0.004), "resumed")
    unbroken, seen = asyncio.create_task(two.frames(operation_id)), []
    for drops, api in enumerate(itertools.cycle((two, one))):  # noqa: B007
        async with aclosing(api.follow(operation_id, seen[-1].id if seen else None)) as frames:
            async for frame in frames:
                seen += [frame] if frame.id else []
                if frame.id and len(seen) % 7 == 0:
                    break
        if seen[-1].event == "message_end":
            break
    assert drops > 0 and await two.frames(operation_id, seen[-1].id) == []
    assert text_of(seen) == text_of(await unbroken) == counted(500)
    assert [frame.id for frame in seen] == sorted({frame.id for frame in seen})
    assert data_of(seen, "message_end") == [(await unbroken)[-1].data]


async def runs_one_turn_at_a_time_and_one_for_each_key(one, two, operator):
    message = plan(deltas=3, pause=0.02)
    turns = await asyncio.gather(*(api.start(message, "contested") for api in (one, two, one, two)))
    for stream in ("contested", None):
        key = {"Idempotency-Key": f"key for {stream}"}
        (keyed,) = set(await asyncio.gather(*(api.start(message, stream, headers=key) for api in (one, two) * 2)))
        turns += [keyed] if stream else []
    for operation_id in turns:
        assert (await two.frames(operation_id))[-1].data["status"] == "completed"
    edges = [
        logged.event.type
        async for logged in operator.events()
        if logged.originator_id in turns and logged.event.type in ("message_start", "message_end")
    ]
    assert edges == ["message_start", "message_end"] * 5
    assert (await one.read("/streams/contested"))["turns"] == 5


async def cancels_from_the_other_server(one, two, folder):
    operation_id = await one.start(plan(("quick", {}), ("nap", {"seconds": 600})), "cancelled")
    await two.frames(operation_id, until="tool_call_end")
    await eventually(lambda: "nap" in runs(folder))
    assert (await two.post(f"/operations/{operation_id}/cancel")).json()["cancelled"] is True
    frames = await two.frames(operation_id)
    assert [end["outcome"] for end in data_of(frames, "tool_call_end")] == ["ok", "unknown"]
    assert frames[-1].data["status"] == "cancelled"


async def keeps_nul_characters(one, two):
    text = "left\0right"
    frames = await two.frames(await one.start(plan(("echo", {"value": {text: ""}}), say=text), "nul"))
    assert data_of(frames, "tool_call_end")[0]["result"] == text and text in text_of(frames)
    await two.frames(await one.start(text, "nul"))
    _, answer, message, _ = (await two.read("/streams/nul/messages"))["items"]
    assert message["content"] == text and answer["content"].startswith(text)
    assert (answer["toolCalls"][0]["arguments"], answer["toolCalls"][0]["result"]) == ({"value": {text: ""}}, text)
