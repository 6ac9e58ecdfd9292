"""A backup is opened beside production on the same Redis. It has the same log id, turn ids and versions."""

import asyncio
import io
import sqlite3
from contextlib import closing

import pytest

from tests.support.inside import parts, sql_store
from tests.support.lifecycle import Parrot
from tests.support.turns import assert_sound, collect, eventually, of_type, scripted, until


@pytest.fixture
def open_copy(open_app, sqlite_dsn, redis_server):
    """Opens a copy of an application's log, as it is now, on the same Redis."""

    async def open_copy(app, **arguments):
        await app.export(to=(file := io.BytesIO()))
        dsn = f"{sqlite_dsn}.copy"
        await (await open_app(dsn, worker=False)).import_(io.BytesIO(file.getvalue()))
        with sql_store(app).reading() as sql, closing(sqlite3.connect(dsn.removeprefix("sqlite:///"))) as copy, copy:
            [log_id] = sql.rows("SELECT value FROM {meta} WHERE name = 'id'")
            copy.execute("UPDATE turnlog_meta SET value = ? WHERE name = 'id'", log_id)
        with redis_server.client() as redis:
            listening = redis.info("clients")["blocked_clients"]
            opened = await open_app(dsn, redis_url=redis_server.url, **arguments)
            await eventually(lambda: redis.info("clients")["blocked_clients"] > listening)
        return opened

    return open_copy


@pytest.fixture
def heard(monkeypatch):
    """`await heard(app, other)` returns once `app` has had all that `other` has sent to Redis so far."""

    async def heard(app, other):
        subscriptions, named = parts(app).subscriptions, set()
        nudge = subscriptions.nudge
        monkeypatch.setattr(subscriptions, "nudge", lambda names=None: (named.update(names or ()), nudge(names)))
        last, _ = await other.as_user("t", "u").start_chat_stream("The last word")
        await eventually(lambda: last in named)

    return heard


async def test_a_cancel_on_the_copy_stops_nothing_in_production(make_app, redis_server, open_copy, heard):
    go_on = asyncio.Event()
    production = await make_app(model=scripted(["one ", go_on.wait, "two"]), redis_url=redis_server.url)
    client = production.as_user("t", "u")
    turn, _ = await client.start_chat_stream("Hello", "chat")
    await until(client, turn, "assistant_delta")
    copy = await open_copy(production, worker=False)
    assert await copy.as_user("t", "u").cancel_chat_operation(turn)
    await heard(production, copy)
    go_on.set()
    outcome = await client.wait(turn)
    assert (outcome.status, outcome.text) == ("completed", "one two")
    assert (await client.ask("Next", "chat")).status == "completed"
    await assert_sound(production)


async def test_what_the_copy_does_is_not_shown_in_production(make_app, redis_server, open_copy, heard):
    production = await make_app(**Parrot().arguments, redis_url=redis_server.url)
    client = production.as_user("t", "u")
    waiting = await client.ask("refund 250", "chat")
    turn, call_id = waiting.operation_id, waiting.approvals[0].tool_call_id
    reader = asyncio.create_task(collect(client, turn))
    copy = await open_copy(production, **Parrot().arguments)
    await copy.as_user("t", "u").decide(turn, call_id, True)
    assert (await copy.as_user("t", "u").wait(turn)).status == "completed"
    await heard(production, copy)
    await client.decide(turn, call_id, False)
    assert [event.outcome for event in of_type(await reader, "tool_call_end")] == ["denied"]
    assert (await client.ask("Next", "chat")).status == "completed"
    await assert_sound(production)


async def test_redis_holds_nothing_that_anyone_wrote(make_app, redis_server, heard):
    app, other = [await make_app(**Parrot().arguments, redis_url=redis_server.url) for _ in range(2)]
    turn = (await app.as_user("tenant-zebra", "user-zebra").ask("look zebra", "chat-zebra")).operation_id
    with redis_server.client() as redis:
        await eventually(lambda: redis.info("clients")["blocked_clients"] == 2)
        await heard(other, app)
        held = repr(redis.xrange(*redis.keys()))
    assert turn in held and "zebra" not in held


@pytest.mark.parametrize("events", [b"\xff", b"[1, 2, 3]\t", b"{}", b'["op_1"]'])
async def test_an_entry_that_cannot_be_read_stops_no_news(open_app, sqlite_dsn, redis_server, heard, events):
    app, other = [await open_app(sqlite_dsn, redis_url=redis_server.url, worker=False) for _ in range(2)]
    with redis_server.client() as redis:
        await eventually(lambda: redis.info("clients")["blocked_clients"] == 2)
        await heard(app, other)
        redis.xadd(*redis.keys(), {"events": events})
    await heard(app, other)
    assert await parts(app).relay.trouble() is None
