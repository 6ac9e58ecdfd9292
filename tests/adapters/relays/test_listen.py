import asyncio
import os
import selectors
from functools import partial

import psycopg
import pytest

from tests.support.inside import parts
from tests.support.roles import run
from tests.support.turns import eventually, scripted
from turnlog.adapters.relays.listen import _hear


async def listens(app):
    return await parts(app).relay.trouble() is None


async def test_a_notification_alone_wakes_subscribers_and_workers(postgres_dsn, open_app, monkeypatch):
    monkeypatch.setattr("turnlog.commands.runtime.worker._POLL_SECONDS", 3_600)
    monkeypatch.setattr("turnlog.wiring._POLL_SECONDS", 3_600)
    go_on = asyncio.Event()
    worker = await open_app(postgres_dsn, model=scripted(["one ", go_on.wait, "two"]))
    server = await open_app(postgres_dsn, worker=False)
    for app in (worker, server):
        await eventually(partial(listens, app))
    client = server.as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("hello")
    async with asyncio.timeout(20):
        async for item in client.subscribe(operation_id):
            if item.event.type == "assistant_delta":
                go_on.set()
    assert item.event.status == "completed"


async def test_a_lost_connection_that_a_forked_child_still_holds_lets_the_loop_sleep(postgres_dsn, monkeypatch):
    polls, select = [], selectors.DefaultSelector.select
    async with await psycopg.AsyncConnection.connect(postgres_dsn) as connection:
        with open(os.dup(connection.fileno()), "rb"):  # As a child holds it.
            run(postgres_dsn, f"SELECT pg_terminate_backend({connection.info.backend_pid})")
            with pytest.raises(psycopg.OperationalError):
                await _hear(connection.pgconn, 20)
            monkeypatch.setattr(selectors.DefaultSelector, "select", lambda *given: polls.append(1) or select(*given))
            await asyncio.sleep(0.2)
    assert 0 < len(polls) < 10
