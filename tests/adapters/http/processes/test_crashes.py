"""A server is killed again and again while clients chat through it."""

import asyncio
import json
import random
from collections import Counter

import httpx
import pytest

from tests.adapters.http.processes.kitchen import counted, plan, runs
from tests.support.cli import turnlog
from tests.support.turns import eventually

pytestmark = pytest.mark.slow

CLIENTS, TURNS_EACH, KILLS = 13, 8, 7
DELTAS = 12


async def retrying(attempt):
    while True:
        try:
            return await attempt()
        except httpx.TransportError:
            await asyncio.sleep(0.2)


async def chat(api, stream, number, chance, seen):
    """One turn, as a careful client takes it: the same key until it is accepted, and the last id until it has ended."""
    calls = ("charge", {"seconds": chance.uniform(0, 0.2)}), ("echo", {"value": {}, "seconds": chance.uniform(0, 0.2)})
    message, key = plan(*calls, deltas=DELTAS, pause=0.015), {"Idempotency-Key": f"{stream} {number}"}
    operation_id = await retrying(lambda: api.start(message, stream, headers=key))
    frames = seen[operation_id] = []

    async def read():
        async for frame in api.follow(operation_id, frames[-1].id if frames else None, format="typed"):
            frames.extend([frame] if frame.id else [])

    await retrying(read)


def story(events):
    """Types and data, in a form that does not depend on which deltas were merged."""
    told = []
    for kind, data in events:
        told += [(kind, letter) for letter in data["text"]] if kind == "assistant_delta" else [(kind, json.dumps(data))]
    return told


@pytest.mark.timeout(400)
async def test_no_kill_loses_an_event_or_repeats_an_unsafe_tool(start, operator, dsn, tmp_path):
    chance, seen = random.Random(3), {}
    server = await start(lease_seconds=1)

    async def client(name, chance):
        for number in range(TURNS_EACH):
            await chat(server.api, name, number, chance, seen)

    async with asyncio.TaskGroup() as clients:
        for number in range(CLIENTS):
            clients.create_task(client(f"s{number}", random.Random(chance.random())))
        # A kill is due after a random count of frames, so it falls inside turns however fast the machine is.
        for due in sorted(chance.sample(range(CLIENTS * TURNS_EACH * 10), KILLS)):
            await eventually(lambda due=due: sum(map(len, seen.values())) >= due, 120)
            await asyncio.sleep(chance.uniform(0, 0.03))
            await server.restart()

    assert len(seen) == len(await operator.log(limit=None)) == CLIENTS * TURNS_EACH
    charges, taken_over = Counter(runs(tmp_path)), 0
    for operation_id, frames in seen.items():
        logged = [item.event for item in await operator.replay(operation_id)]
        public = [(event.type, event.model_dump(mode="json")) for event in logged if not event.internal]
        assert story((frame.event, frame.data["data"]) for frame in frames) == story(public)
        assert [frame.event for frame in frames].index("message_end") == len(frames) - 1
        claims = sum(event.type == "turn_claimed" for event in logged)
        taken_over += claims > 1
        if logged[-1].status == "completed":
            assert logged[-2].text == "Working.\n\n" + counted(DELTAS)
        else:
            assert claims > 3, "only a turn that has lost three workers may fail"
        charged = any(event.type == "tool_call_end" and event.result == "charged" for event in logged)
        assert charged <= charges[f"charge {operation_id}"] <= 1
    assert taken_over >= KILLS
    (await asyncio.to_thread(turnlog, "verify", "--dsn", dsn, cwd=tmp_path)).ok()
