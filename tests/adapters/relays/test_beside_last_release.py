"""A process of the last release shares the Redis. Neither side polls, so all news has to come through it."""

import asyncio
import sqlite3
import sys
from contextlib import closing

import pytest

from tests.support.cli import environment
from tests.support.turns import assert_sound, eventually, scripted, stall, until
from tests.test_last_release import released
from tools import release
from turnlog import Turnlog

pytestmark = pytest.mark.slow

OLD = """
import asyncio, sys
import turnlog.commands.worker, turnlog.wiring
from turnlog import Turnlog
from turnlog.testing import ScriptedModel

turnlog.commands.worker._POLL_SECONDS = turnlog.wiring._POLL_BESIDE_REDIS_SECONDS = 3_600

async def script(request):
    yield "old zebra"
    await asyncio.to_thread(sys.stdin.readline)
    yield " ended"

async def main(dsn, redis_url, role):
    async with Turnlog(dsn, redis_url=redis_url, model=ScriptedModel(script), worker=role == "worker") as app:
        if role == "worker":
            await asyncio.Event().wait()
        client = app.as_user("t", "u")
        await asyncio.to_thread(sys.stdin.readline)
        operation_id, _ = await client.start_chat_stream("Hello")
        async for item in client.subscribe(operation_id):
            if item.event.type == "assistant_delta":
                print(item.event.text, flush=True)
                if item.event.text == "two":
                    await client.cancel_chat_operation(operation_id)
        print(item.event.status, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def old_environment(tmp_path_factory):
    with released():
        return environment(release.environment(release.lay_out(tmp_path_factory.mktemp("release")).parent))


@pytest.fixture
async def start_old(old_environment, sqlite_dsn, redis_server, monkeypatch):
    """Call it once this release's application is open."""
    monkeypatch.setattr("turnlog.commands.runtime.worker._POLL_SECONDS", 3_600)
    monkeypatch.setattr("turnlog.wiring._POLL_BESIDE_REDIS_SECONDS", 3_600)
    processes = []

    async def start(role):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        arguments = "-c", OLD, sqlite_dsn, redis_server.url, role
        processes.append(await asyncio.create_subprocess_exec(sys.executable, *arguments, env=old_environment, **pipes))
        with redis_server.client() as redis:
            await eventually(lambda: redis.info("clients")["blocked_clients"] == 2, 60)
        return processes[-1]

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def test_it_wakes_our_worker_and_we_wake_its_subscriber(open_app, sqlite_dsn, redis_server, start_old):
    go_on = asyncio.Event()
    app = await open_app(sqlite_dsn, redis_url=redis_server.url, model=scripted(["one", go_on.wait, "two", stall]))
    old = await start_old("subscriber")
    old.stdin.write(b"\n")
    async with asyncio.timeout(60):
        assert await old.stdout.readline() == b"one\n"
        go_on.set()
        assert [await old.stdout.readline() for _ in range(2)] == [b"two\n", b"cancelled\n"]
    await assert_sound(app)


async def test_we_wake_its_worker_a_copy_does_not_stop_it_and_an_erasure_clears_its_entries(
    open_app, sqlite_dsn, redis_server, start_old, tmp_path
):
    app = await open_app(sqlite_dsn, redis_url=redis_server.url, worker=False)
    old, client = await start_old("worker"), app.as_user("t", "u")
    turn, _ = await client.start_chat_stream("Hello", "chat")
    await until(client, turn, "assistant_delta")

    with closing(sqlite3.connect(tmp_path / "chat.db")) as original:
        original.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    async with Turnlog(tmp_path / "copy.db", redis_url=redis_server.url, worker=False) as copy:  # Closing sends all.
        assert await copy.as_user("t", "u").cancel_chat_operation(turn)
    old.stdin.write(b"\n")
    outcome = await asyncio.wait_for(client.wait(turn), 60)
    assert (outcome.status, outcome.text) == ("completed", "old zebra ended")

    with redis_server.client() as redis:
        assert "zebra" in repr([redis.xrange(key) for key in redis.scan_iter()])
        assert (await client.delete("chat")).pending == ()
        assert "zebra" not in repr([redis.xrange(key) for key in redis.scan_iter()])
    await assert_sound(app)
