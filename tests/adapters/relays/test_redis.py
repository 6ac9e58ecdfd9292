import asyncio
import signal

import pytest

from tests.support.counting import counting_worker, read_through_the_gate
from tests.support.turns import assert_sound, collect, eventually, scripted, stall, until
from tools.servers import free_port
from turnlog import ConfigurationError


@pytest.mark.parametrize("fault", ["flushed", "stopped", "frozen"])
async def test_the_rest_comes_from_the_log_when_redis_fails(dsn, redis_server, open_app, tmp_path, fault):
    async def fail():
        if fault == "flushed":
            with redis_server.client() as redis:
                assert redis.keys()
                redis.flushall()
        else:
            redis_server.process.send_signal(signal.SIGKILL if fault == "stopped" else signal.SIGSTOP)

    with counting_worker(dsn, redis_server.url):
        app = await open_app(dsn, worker=False, redis_url=redis_server.url)
        try:
            await read_through_the_gate(app.as_user("t", "u"), 1_000, tmp_path / "gate", fail)
        finally:
            redis_server.process.send_signal(signal.SIGCONT)
        await assert_sound(app)


async def test_redis_alone_wakes_subscribers_and_workers(make_app, redis_server, monkeypatch):
    monkeypatch.setattr("turnlog.commands.runtime.worker._POLL_SECONDS", 3_600)
    monkeypatch.setattr("turnlog.wiring._POLL_BESIDE_REDIS_SECONDS", 3_600)
    go_on = asyncio.Event()
    await make_app(model=scripted(["one ", go_on.wait, "two", stall]), redis_url=redis_server.url)
    server = await make_app(worker=False, redis_url=redis_server.url)
    with redis_server.client() as redis:
        await eventually(lambda: redis.info("clients")["blocked_clients"] == 2)
    client, texts = server.as_user("t", "u"), []
    operation_id, _ = await client.start_chat_stream("hello")
    async with asyncio.timeout(60):
        async for item in client.subscribe(operation_id):
            if item.event.type == "assistant_delta":
                texts.append(item.event.text)
                go_on.set()
                if item.event.text == "two":
                    await client.cancel_chat_operation(operation_id)
    assert (texts, item.event.status) == (["one ", "two"], "cancelled")


async def test_many_subscribers_share_a_few_connections_and_the_stream_expires(make_app, redis_server):
    await make_app(model=scripted(["hi", stall]), redis_url=redis_server.url)
    client = (await make_app(worker=False, redis_url=redis_server.url)).as_user("t", "u")
    turns = [(await client.start_chat_stream("hello")).operation_id for _ in range(20)]
    readers = [asyncio.create_task(collect(client, turn)) for turn in turns * 10]
    await asyncio.gather(*(until(client, turn, "assistant_delta") for turn in turns))
    with redis_server.client() as redis:
        assert redis.info("clients")["connected_clients"] <= 5
        assert [0 < redis.ttl(key) <= 60 for key in redis.scan_iter()] == [True]
    await asyncio.gather(*map(client.cancel_chat_operation, turns))
    assert {events[-1].status for events in await asyncio.gather(*readers)} == {"cancelled"}


async def test_the_stream_is_trimmed(open_app, redis_server, monkeypatch):
    monkeypatch.setattr("turnlog.adapters.relays.redis._KEEP_ENTRIES", 10)
    client = (await open_app(":memory:", redis_url=redis_server.url)).as_user("t", "u")
    for _ in range(150):
        await client.ask("hello")
    with redis_server.client() as redis:
        stream = redis.xinfo_stream(*redis.keys())
    assert stream["length"] < stream["entries-added"] / 2


async def test_an_application_opens_and_answers_while_redis_is_away(make_app):
    app = await make_app(redis_url=f"redis://127.0.0.1:{free_port()}/0")
    assert (await app.as_user("t", "u").ask("hello")).status == "completed"


async def test_a_malformed_url_is_refused_without_its_password(open_app):
    with pytest.raises(ConfigurationError, match="Redis URL") as caught:
        await open_app(":memory:", redis_url="redsi://:hunter2@127.0.0.1")
    assert "hunter2" not in str(caught.value)


async def test_closing_never_hangs_on_a_busy_stream(open_app, sqlite_dsn, redis_server):
    client = (await open_app(sqlite_dsn, redis_url=redis_server.url, name="busy")).as_user("t", "u")
    for _ in range(10):
        app = await open_app(sqlite_dsn, redis_url=redis_server.url)
        traffic = asyncio.gather(*(client.ask("hello") for _ in range(3)))
        assert (await asyncio.wait([asyncio.create_task(app.__aexit__())], timeout=30))[0]
        await traffic
