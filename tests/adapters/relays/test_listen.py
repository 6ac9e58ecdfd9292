import asyncio
from functools import partial

from tests.support.inside import parts
from tests.support.turns import eventually, scripted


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
