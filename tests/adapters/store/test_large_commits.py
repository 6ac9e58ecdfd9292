"""A large event commits like any other, and holds the log's lock for as little of that as it can."""

# ruff: noqa: F811

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest

from tests.adapters.store.test_log_lock import RELEASES_LOCK, someone_waits
from tests.adapters.store.test_store_contract import delta, opening, store  # noqa: F401
from tests.support.needs import running
from tests.support.turns import assert_sound
from tools.proxy import Proxy
from tools.servers import PgBouncer, wait_until
from turnlog import Attachment
from turnlog.adapters.store import mapper
from turnlog.adapters.store.opening import open_store
from turnlog.adapters.store.postgres_uploads import LARGE_EVENT_BYTES
from turnlog.commands.ports.store import Mark
from turnlog.domain.errors import VersionConflictError

TEXT = "'\\? é\0" * LARGE_EVENT_BYTES
PHOTO = Attachment(b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(500_000))
HOLD_LARGE_INSERTS = f"""
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
    CREATE TRIGGER hold AFTER INSERT ON turnlog_events FOR EACH ROW WHEN (length(NEW.state) > {LARGE_EVENT_BYTES})
        EXECUTE FUNCTION hold()"""


def whole_log(store):
    after, found = 0, []
    while page := store.page(after, store.head(), limit=99):
        after = page[-1].position
        found += [(item.originator_id, item.originator_version, item.event) for item in page]
    return found


def plain(events):
    return [(item.originator_id, item.originator_version, item.event) for item in events]


@pytest.mark.parametrize("seed", range(4))
def test_large_and_small_events_keep_their_order(store, seed):
    chance = random.Random(seed)
    events = [delta(name, version, chance.choice([TEXT, "x"])) for version in (1, 2, 3) for name in "ab"]
    store.append(events)
    assert whole_log(store) == plain(events)


@pytest.mark.parametrize("refused", [delta("a", 1, TEXT), delta("a", 3, TEXT), delta("a", 1)])
def test_a_conflict_leaves_nothing_of_a_large_event(store, refused):
    store.append([opening("a")])
    with pytest.raises(VersionConflictError) as conflict:
        store.append([delta("b", 1, TEXT), refused])
    assert (conflict.value.stale, whole_log(store)) == ({"a"}, plain([opening("a")]))


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
@pytest.mark.parametrize("rival", [False, True], ids=["another aggregate", "the same version"])
def test_others_commit_while_postgresql_stores_a_large_event(postgres, postgres_dsn, pooled, rival):
    large, small = [delta("a", 1, TEXT)], [delta("a" if rival else "b", 1)]
    with ExitStack() as stack:
        dsn = stack.enter_context(running(PgBouncer(postgres))).through(postgres_dsn) if pooled else postgres_dsn
        store, threads = stack.enter_context(closing(open_store(dsn))), stack.enter_context(ThreadPoolExecutor())
        with psycopg.connect(postgres_dsn) as holder:
            holder.execute(HOLD_LARGE_INSERTS)
            holder.commit()
            holder.execute("SELECT pg_advisory_xact_lock(7)")
            storing = threads.submit(store.append, large)
            wait_until(lambda: someone_waits(postgres_dsn))
            store.append(small)
            assert whole_log(store) == plain(small)
        assert type(storing.exception()) is (VersionConflictError if rival else type(None))
        assert whole_log(store) == plain(small if rival else small + large)


def test_an_upload_a_writer_of_the_last_release_and_a_small_commit_do_not_deadlock(postgres, postgres_dsn):
    postgres.execute(f"ALTER DATABASE {postgres_dsn.rpartition('/')[2]} SET deadlock_timeout = '1h'")

    def old():
        with psycopg.connect(postgres_dsn) as connection:
            connection.execute(RELEASES_LOCK)

    with closing(open_store(postgres_dsn)) as store, ThreadPoolExecutor() as threads:
        with psycopg.connect(postgres_dsn) as holder:
            holder.execute(HOLD_LARGE_INSERTS)
            holder.commit()
            holder.execute("SELECT pg_advisory_xact_lock(7)")
            writers = []
            for write in (lambda: store.append([delta("a", 1, TEXT)]), old, lambda: store.append([delta("b", 1)])):
                writers.append(threads.submit(write))
                wait_until(lambda: len(someone_waits(postgres_dsn)) == len(writers))
        assert [writer.exception() for writer in writers] == [None] * 3


def test_sqlite_copies_a_large_commit_from_its_wal_once_other_writers_may_go_on(sqlite_dsn, monkeypatch):
    with closing(open_store(sqlite_dsn)) as store, ThreadPoolExecutor() as threads:
        file, checkpoint, sizes = Path(store.location), store.backend._checkpoint, []

        def observed():
            sizes.append(file.stat().st_size)
            assert threads.submit(store.backend.probe).exception() is None
            checkpoint()

        monkeypatch.setattr(store.backend, "_checkpoint", observed)
        store.append([delta("a", 1, "x" * 5_000_000)])
        assert len(sizes) == 1 and sizes[0] < 1_000_000 < 5_000_000 < file.stat().st_size
        with store.writing() as sql:
            assert sql.rows("PRAGMA wal_autocheckpoint") == [(1_000,)]


def test_of_two_commits_at_once_the_next_checks_both(store, monkeypatch):
    commit = store.backend.commit

    def overtaken(*arguments, **keywords):
        commit(*arguments, **keywords)
        monkeypatch.undo()
        store.append([delta("later", 1)])

    monkeypatch.setattr(store.backend, "commit", overtaken)
    store.append([delta("earlier", 1)])
    assert Mark.of(delta("later", 1)) in store.timeline.written
    store.append([delta("next", 1)])
    assert store.timeline.written == {Mark.of(delta("next", 1))}


async def test_a_message_is_answered_while_anothers_file_is_encoded(make_app, monkeypatch):
    app, encode = await make_app(), mapper.encode
    began, go_on = threading.Event(), threading.Event()

    def slowly(recorded):
        if recorded.event.type == "attachment_stored":
            began.set()
            go_on.wait(60)
        return encode(recorded)

    monkeypatch.setattr(mapper, "encode", slowly)
    large = asyncio.create_task(app.as_user("noisy", "u").ask("Look", attachments=[PHOTO]))
    try:
        assert await asyncio.to_thread(began.wait, 30)
        assert (await asyncio.wait_for(app.as_user("quiet", "u").ask("Hi"), 8)).status == "completed"
    finally:
        go_on.set()
    assert (await large).status == "completed"
    await assert_sound(app)


@pytest.mark.parametrize("marker", [b"upload ", b"notification_id = DEFAULT"])
async def test_a_file_is_stored_once_though_its_connection_stalls(postgres, postgres_dsn, open_app, marker):
    with Proxy(postgres.port) as proxy:
        app = await open_app(proxy.through(postgres_dsn), store_timeout_seconds=1)
        proxy.stall_after(marker)
        assert (await app.as_user("t", "u").ask("Look", attachments=[PHOTO])).status == "completed"
        assert proxy.traps == []
        types = [item.event.type async for item in app.events()]
        assert (types.count("attachment_stored"), types.count("user_message")) == (1, 1)
        await assert_sound(app)
        await app.__aexit__()
