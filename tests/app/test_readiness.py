"""Ready means that a write would succeed, and the status says why not."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.cli import turnlog
from tests.support.inside import parts, sql_store
from tests.support.needs import running
from tests.support.small_disk import small_disk  # noqa: F401
from tests.support.turns import assert_sound, eventually
from tools.proxy import Proxy
from tools.servers import Redis, free_port
from turnlog.adapters.store.opening import open_store


async def assert_not_ready(app, cause):
    status = await app.status()
    assert not status.ready
    assert cause in status.error
    return status


async def assert_recovers(app):
    """With no message to help it, since a load balancer sends none."""

    async def ready():
        return (await app.status()).ready

    await eventually(ready)
    assert (await app.as_user("t", "u").ask("after", "main")).status == "completed"
    await assert_sound(app)


async def test_a_full_disk_shows_before_any_write_has_failed(small_disk, open_app):  # noqa: F811
    app = await open_app(small_disk.dsn)
    await app.as_user("t", "u").ask("before", "main")
    small_disk.fill()
    assert (await assert_not_ready(app, "is full")).turns is not None
    small_disk.free()
    await assert_recovers(app)


@pytest.mark.parametrize("small_disk", ["sqlite", "postgres", "postgres-staged"], indirect=True)
def test_the_status_command_names_a_full_disk(small_disk, tmp_path):  # noqa: F811
    open_store(small_disk.dsn).close()
    with closing(open_store(small_disk.dsn)):  # SQLite needs room to open a file that nobody has open.
        small_disk.fill()
        shown = turnlog("status", "--dsn", small_disk.dsn, cwd=tmp_path)
    assert "is full" in shown.error()
    assert "database ok" not in shown.out


@pytest.mark.parametrize("limit", ["0", "64kB", "1MB"])
async def test_a_small_limit_on_temporary_files_is_no_full_disk(postgres, postgres_dsn, open_app, limit):
    postgres.execute(f"ALTER DATABASE {postgres_dsn.rpartition('/')[2]} SET temp_file_limit = '{limit}'")
    assert (await (await open_app(postgres_dsn)).status()).error is None


async def test_a_held_lock(dsn, make_app):
    app = await make_app(worker=False)
    with closing(open_store(dsn)) as other, other.writing() as sql:
        other.backend.lock_log(sql)
        await assert_not_ready(app, "lock")
    assert (await app.status()).ready


async def test_a_read_only_postgres(postgres, postgres_dsn, open_app):
    open_store(postgres_dsn).close()
    change = f"ALTER DATABASE {postgres_dsn.rpartition('/')[2]} SET default_transaction_read_only = "
    postgres.execute(change + "on")
    app, unasked = await open_app(postgres_dsn), await open_app(postgres_dsn, worker=False)
    assert (await assert_not_ready(app, "read-only")).stores == {"database": True}
    postgres.execute(change + "off")
    assert (await unasked.status()).ready
    await assert_recovers(app)


async def test_a_role_that_may_only_read(postgres, postgres_dsn, open_app):
    open_store(postgres_dsn).close()
    role = f"reader_{postgres_dsn.rpartition('/')[2]}"
    postgres.execute(f"CREATE ROLE {role} LOGIN IN ROLE pg_read_all_data")
    await assert_not_ready(await open_app(postgres_dsn.replace("turnlog@", f"{role}@"), worker=False), "permission")


async def test_a_read_only_sqlite_file(tmp_path, open_app):
    path = tmp_path / "chat.db"
    open_store(str(path)).close()
    with path.open("r+b") as file:  # A newer write version makes it read-only even for root, who ignores its mode.
        file.seek(18)
        file.write(b"\3")
    await assert_not_ready(await open_app(str(path), worker=False), "readonly")


async def test_stalled_connections(postgres, postgres_dsn, open_app):
    with Proxy(postgres.port) as proxy:
        app = await open_app(proxy.through(postgres_dsn))
        proxy.stall_all()
        await assert_not_ready(app, "did not answer")
        proxy.resume()
        proxy.cut()
        await assert_recovers(app)
        await app.__aexit__()


async def test_a_commit_that_hangs(sqlite_dsn, open_app, monkeypatch):
    app = await open_app(sqlite_dsn)
    backend, hangs, go_on = sql_store(app).backend, threading.Event(), threading.Event()
    commit = backend.commit

    def hang(*arguments, **keywords):
        hangs.set()
        go_on.wait(60)
        commit(*arguments, **keywords)

    monkeypatch.setattr(backend, "commit", hang)
    asking = asyncio.create_task(app.as_user("t", "u").ask("during", "main"))
    await eventually(hangs.is_set)
    try:
        await assert_not_ready(app, "A write has waited")
    finally:
        go_on.set()
    await asking
    await assert_recovers(app)


async def test_a_writer_that_has_stopped(sqlite_dsn, open_app):
    app = await open_app(sqlite_dsn)
    await parts(app).writer.aclose()
    await assert_not_ready(app, "writer has stopped")


async def test_a_probe_stores_nothing(sqlite_dsn, open_app, tmp_path):
    app = await open_app(sqlite_dsn, worker=False)
    with closing(sqlite3.connect(tmp_path / "chat.db")) as watcher:
        before = watcher.execute("PRAGMA data_version").fetchall(), sorted(tmp_path.iterdir())
        assert (await app.status()).ready
        assert (watcher.execute("PRAGMA data_version").fetchall(), sorted(tmp_path.iterdir())) == before


async def test_a_flood_of_requests_without_a_token_shares_a_few_probes(make_service, monkeypatch):
    service = await make_service()
    store, probes = parts(service.app).store, []
    probe = store.probe

    async def counted():
        probes.append(asyncio.get_running_loop().time())
        await probe()

    monkeypatch.setattr(store, "probe", counted)
    for _ in range(3):
        responses = await asyncio.gather(*(service.api.get(f"{service.url}/readyz") for _ in range(20)))
        assert {response.status_code for response in responses} == {200}
    assert len(probes) >= 3
    assert len(probes) <= 2 + (probes[-1] - probes[0]) * 4 < 60


async def test_a_redis_that_carries_no_news_is_named_and_leaves_the_process_ready(sqlite_dsn, open_app, tmp_path):
    with running(Redis("--cluster-enabled", "yes", "--cluster-port", str(free_port()))) as redis:
        status = await (await open_app(sqlite_dsn, redis_url=redis.url)).status()
        assert (status.ready, status.stores["redis"], status.error) == (True, False, None)
        assert "is a cluster" in status.redis_error
        env = {"TURNLOG_REDIS_URL": redis.url}
        shown = await asyncio.to_thread(turnlog, "status", "--dsn", sqlite_dsn, cwd=tmp_path, env=env)
        assert status.redis_error in shown.error()
