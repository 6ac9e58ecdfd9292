"""No call waits for ever for a database that answers, and long work still finishes."""

import asyncio
import math
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import ClassVar

import pytest

from tests.support.inside import parts
from tests.support.turns import assert_sound
from turnlog import StoreUnavailableError
from turnlog.adapters.store.opening import open_store
from turnlog.domain.errors import StoreTimeoutError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import TextDeltaEvent
from turnlog.projections.ports import Projector, Table

TIMEOUT = 0.5
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n {}) SELECT max(i) FROM n"
ENDLESS = COUNTING.format("")


def delta(version=1, text="x"):
    return Recorded("a", version, 1, TextDeltaEvent(text=text))


def sleep_in(sql, seconds):
    """One statement that takes this long, and on SQLite has steps left to be interrupted at."""
    if sql.dialect == "postgresql":
        return sql.rows("SELECT count(*) FROM pg_sleep(?)", [seconds])
    sql.connection.create_function("sleep", 1, time.sleep)
    return sql.rows(f"SELECT ({COUNTING.format('WHERE i < 10 AND sleep(?) IS NULL')}) / 10", [seconds / 9])


@pytest.fixture
def store(dsn):
    open_store(dsn).close()
    with closing(open_store(dsn, timeout=TIMEOUT, pool_size=4)) as store:
        yield store


async def test_a_runaway_query_is_stopped_and_names_the_setting(make_app, monkeypatch):
    monkeypatch.setattr("turnlog.adapters.store.deadline._LONGEST_STATEMENT", 1)
    app = await make_app(store_timeout_seconds=2)
    await app.as_user("t", "u").ask("hello", "main")
    with pytest.raises(StoreUnavailableError, match="store_timeout_seconds"):
        await asyncio.wait_for(app.query("streams", ENDLESS), 30)
    assert (await app.as_user("t", "u").ask("again", "main")).status == "completed"
    await assert_sound(app)


def test_a_runaway_write_is_rolled_back_and_frees_the_lock(store):
    with pytest.raises(StoreTimeoutError), store.backend.writing() as sql:
        store.backend.lock_log(sql)
        sql.execute("DELETE FROM {meta}")
        sql.rows(ENDLESS)
    store.append([delta()])
    with store.reading() as sql:
        assert sql.rows("SELECT count(*) FROM {meta}") == [(2,)]


def test_a_reads_own_deadline_covers_all_its_statements_and_no_later_read(dsn):
    with closing(open_store(dsn, timeout=600)) as store:
        with pytest.raises(StoreTimeoutError), store.reading(0.2) as sql:
            sql.select(ENDLESS)
        with pytest.raises(StoreTimeoutError), store.reading(0.2) as sql:
            for _ in range(100):
                sleep_in(sql, 0.05)
        with store.reading() as sql:
            assert sleep_in(sql, 0.3) == [(1,)]


async def test_an_operators_statement_may_take_several_times_the_timeout(make_app):
    await make_app(worker=False)
    admin = parts(await make_app(worker=False, store_timeout_seconds=TIMEOUT)).store.admin
    works = [transaction(lambda rows: sleep_in(rows._sql, 2.5)) for transaction in (admin.read, admin.write)]
    assert await asyncio.gather(*works) == [[(1,)]] * 2


class Slow(Projector):
    name = "slow"
    types = frozenset({"user_message"})
    tables: ClassVar = {"slept": Table("times BIGINT")}

    def apply(self, sql, events):
        sql.insert("slept", ["times"], sleep_in(sql, 2 * TIMEOUT))


async def test_a_hosts_projector_may_take_longer_than_the_timeout(make_app):
    await (await make_app()).as_user("t", "u").ask("hello")
    app = await make_app(worker=False, projectors=[Slow()], store_timeout_seconds=TIMEOUT)
    await parts(app).read_models.catch_up("slow")
    assert await app.query("slow", "SELECT times FROM {slept}") == [(1,)]


def test_a_large_commit_finishes(dsn):
    open_store(dsn).close()
    events = [delta(version, "x" * 2**20) for version in range(1, 21)]
    with closing(open_store(dsn, timeout=0.05)) as store:
        store.append(events)
        assert store.read("a") == events


def test_a_write_gives_up_on_a_lock_that_this_process_holds(store):
    with ThreadPoolExecutor() as threads, store.backend.writing(seconds=math.inf) as sql:
        store.backend.lock_log(sql)
        with pytest.raises(StoreUnavailableError, match="lock"):
            threads.submit(store.append, [delta()]).result(30)
    store.append([delta()])


def test_a_write_gives_up_on_a_file_that_another_program_holds(tmp_path):
    path = str(tmp_path / "chat.db")
    with closing(open_store(path, timeout=TIMEOUT)) as store, ThreadPoolExecutor() as threads:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreUnavailableError, match="lock"):
                threads.submit(store.append, [delta()]).result(30)
        store.append([delta()])


def test_closing_does_not_wait_for_a_transaction_that_stays_open(store):
    with ThreadPoolExecutor() as threads, store.writing():
        assert threads.submit(store.close).result(30) is None


def test_a_call_gives_up_on_a_pool_that_stays_empty(postgres_dsn):
    with closing(open_store(postgres_dsn, timeout=2, pool_size=4)) as store, ExitStack() as held:
        for _ in range(4):
            held.enter_context(store.reading(math.inf))
        with pytest.raises(StoreUnavailableError, match="postgres_pool_size"):
            store.head()


async def test_a_call_gives_up_on_threads_that_stay_busy(sqlite_dsn, open_app):
    store = parts(await open_app(sqlite_dsn, worker=False, store_timeout_seconds=TIMEOUT)).store
    release = threading.Event()
    busy = [asyncio.create_task(store.admin.read(lambda _: release.wait(30))) for _ in range(20)]
    await asyncio.sleep(0)
    try:
        with pytest.raises(StoreUnavailableError, match="store_timeout_seconds"):
            await store.head()
    finally:
        release.set()
    assert True in await asyncio.gather(*busy, return_exceptions=True)
    assert await store.head() == 0
