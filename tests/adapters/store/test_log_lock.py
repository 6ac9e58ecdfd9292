"""The lock that puts PostgreSQL's writers in order."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from tests.support.needs import running
from tests.support.turns import assert_sound
from tools.servers import PgBouncer, wait_until
from turnlog import StoreUnavailableError
from turnlog.adapters.store.opening import open_store
from turnlog.adapters.store.sql import Statement
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import TextDeltaEvent

RELEASES_LOCK = "LOCK TABLE turnlog_events IN EXCLUSIVE MODE"
INSERT = "INSERT INTO turnlog_events (originator_id, originator_version, topic, state) VALUES (%s, %s, 'x', '')"


def delta(name, version=1):
    return [Recorded(name, version, 1, TextDeltaEvent(text="x"))]


@contextmanager
def locked(store):
    with store.writing() as sql:
        store.backend.lock_log(sql)
        yield sql


def someone_waits(dsn):
    with psycopg.connect(dsn) as connection:
        return connection.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()


async def test_maintenance_holds_up_no_message_snapshot_or_erasure(postgres_dsn, open_app):
    app = await open_app(postgres_dsn)
    client = app.as_user("t", "u")
    await client.ask("before", "main")
    await app.as_user("t", "leaver").ask("hello")
    with psycopg.connect(postgres_dsn) as maintenance:
        maintenance.execute("ANALYZE")  # It takes VACUUM's lock on every table, and keeps it until the commit.
        assert (await client.ask("during", "main")).status == "completed"
        with closing(open_store(postgres_dsn)) as store:
            store.save_snapshot("any", 1, {})
        assert (await app.erase(tenant_id="t", user_id="leaver")).conversations == 1
        assert len(await client.messages("main")) == 4
    await assert_sound(app)


def test_the_lock_shuts_out_this_release_and_the_last_but_not_another_schema(postgres_dsn):
    with closing(open_store(postgres_dsn)) as store, closing(open_store(postgres_dsn, schema="other")) as other:
        with locked(store), psycopg.connect(postgres_dsn) as old:
            other.append(delta("a"))
            with pytest.raises(StoreUnavailableError, match="lock"):
                store.append(delta("a"))
            with pytest.raises(psycopg.errors.LockNotAvailable):
                old.execute(f"{RELEASES_LOCK} NOWAIT")
        with psycopg.connect(postgres_dsn) as old, ThreadPoolExecutor() as threads:
            old.execute(RELEASES_LOCK)
            snapshot = threads.submit(store.save_snapshot, "a", 1, {})
            wait_until(lambda: someone_waits(postgres_dsn))
            old.commit()
            snapshot.result()


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_a_commit_sees_what_the_locks_last_holder_wrote_at_any_default_isolation(postgres, postgres_dsn, isolation):
    name = postgres_dsn.rpartition("/")[2]
    postgres.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{isolation}'")
    copy = Statement("INSERT INTO {meta} SELECT 'seen', value FROM {meta} WHERE name = 'written'")
    with closing(open_store(postgres_dsn)) as store, ThreadPoolExecutor() as threads:
        with locked(store) as sql:
            sql.execute("INSERT INTO {meta} VALUES ('written', 'meanwhile')")
            commit = threads.submit(store.backend.commit, [], [copy], wakes_workers=False)
            wait_until(lambda: someone_waits(postgres_dsn))
        commit.result()
        with store.reading() as sql:
            assert sql.rows("SELECT value FROM {meta} WHERE name = 'seen'") == [("meanwhile",)]


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_a_reader_of_the_tail_skips_nothing_that_either_release_commits(postgres, postgres_dsn, pooled):
    count, seen = 100, []
    with ExitStack() as stack:
        dsn = stack.enter_context(running(PgBouncer(postgres))).through(postgres_dsn) if pooled else postgres_dsn
        store = stack.enter_context(closing(open_store(dsn)))
        start = threading.Barrier(4)

        def new(name):
            start.wait()
            for version in range(1, count + 1):
                store.append(delta(name, version))

        def old(name):
            with psycopg.connect(dsn, prepare_threshold=None) as connection:
                start.wait()
                for version in range(1, count + 1):
                    connection.execute(RELEASES_LOCK)
                    connection.execute(INSERT, [name, version])
                    connection.commit()

        def follow():
            with store.backend.single() as sql:
                statement = "SELECT notification_id FROM {events} WHERE notification_id > ? ORDER BY 1"
                seen.extend(row[0] for row in sql.rows(statement, seen[-1:] or [0]))

        threads = stack.enter_context(ThreadPoolExecutor(4))
        writers = [threads.submit(write, f"w{number}") for number, write in enumerate((new, new, new, old))]
        while not all(writer.done() for writer in writers):
            follow()
        follow()
        assert [writer.exception() for writer in writers] == [None] * 4
    assert len(seen) == 4 * count
