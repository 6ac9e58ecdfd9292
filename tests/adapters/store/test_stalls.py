"""A connection to PostgreSQL stays open and passes nothing on."""

import asyncio
import math
import threading
import time
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.support.counting import counted, read_through_the_gate, script
from tests.support.inside import parts
from tests.support.needs import running
from tests.support.turns import assert_sound, collect, eventually, of_type
from tools.proxy import Proxy
from tools.servers import PgBouncer, Postgres, wait_until
from turnlog import StoreUnavailableError
from turnlog.adapters.store.opening import open_store
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import TextDeltaEvent
from turnlog.testing import ScriptedModel

TIMEOUT = 1
DELTA = [Recorded("a", 1, 1, TextDeltaEvent(text="x"))]


@pytest.fixture
def proxy(postgres, postgres_dsn):
    with Proxy(postgres.port) as proxy:
        yield proxy


@pytest.fixture
async def app(proxy, postgres_dsn, open_app):
    app = await open_app(proxy.through(postgres_dsn), model=ScriptedModel(script), store_timeout_seconds=TIMEOUT)
    yield app
    proxy.resume()
    proxy.cut()
    await app.__aexit__()


@pytest.fixture
def store(proxy, postgres_dsn):
    with closing(open_store(proxy.through(postgres_dsn), timeout=TIMEOUT)) as store:
        yield store


def sessions(dsn, condition):
    with psycopg.connect(dsn) as connection:
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        return connection.execute(f"SELECT pid FROM pg_stat_activity WHERE {others} AND {condition}").fetchall()


@pytest.mark.parametrize("marker", [b"'user_message'", b"'assistant_delta'", b"'message_end'"])
async def test_a_commit_whose_reply_is_swallowed_is_settled_on_a_new_connection(proxy, app, marker):
    client = app.as_user("t", "u")
    proxy.stall_after(marker)
    outcome = await asyncio.wait_for(client.ask("30", "main"), 30)
    assert proxy.traps == []
    assert outcome.text == counted(30)
    assert not of_type(await collect(app, outcome.operation_id), "attempt_superseded")
    assert (await client.ask("2", "main")).status == "completed"
    assert len(await client.messages("main")) == 4
    await assert_sound(app)


@pytest.mark.parametrize("marker", [b"'user_message'", b"'message_end'"])
@pytest.mark.parametrize("erased", [False, True], ids=["kept", "erased meanwhile"])
async def test_a_commit_that_arrives_after_its_retry_changes_nothing(proxy, postgres_dsn, app, marker, erased):
    def positions():
        """The newest that is stored, and the newest that an insert has drawn."""
        with psycopg.connect(postgres_dsn) as connection:
            drawn = "SELECT last_value FROM turnlog_events_notification_id_seq"
            return connection.execute(f"SELECT max(notification_id), ({drawn}) FROM turnlog_events").fetchone()

    client = app.as_user("t", "u")
    proxy.delay(marker, arrives := threading.Event())
    assert (await asyncio.wait_for(client.ask("30", "main"), 30)).text == counted(30)
    if erased:
        await client.delete("main")
    stored, drawn = positions()
    arrives.set()
    await eventually(lambda: positions()[1] > drawn)
    assert (await app.status()).unfinished == ()  # Its probe queues behind the late commit.
    assert positions()[0] == stored
    assert (await client.ask("2", "main")).status == "completed"
    assert len(await client.messages("main")) == (2 if erased else 4)
    await assert_sound(app)


async def test_a_running_turn_outlives_a_stall_of_every_open_connection(proxy, app, tmp_path):
    async def stall_and_go_on():
        proxy.stall()
        (tmp_path / "gate").touch()

    client = app.as_user("t", "u")
    await read_through_the_gate(client, 40, tmp_path / "gate", stall_and_go_on)
    assert (await client.ask("2")).status == "completed"
    await assert_sound(app)


def test_one_stall_replaces_every_idle_connection_and_a_swallowed_commit_can_be_repeated(proxy, store):
    with store.reading(), store.reading(), store.reading():
        pass
    proxy.stall()
    with pytest.raises(StoreUnavailableError, match="store_timeout_seconds"):
        store.append(DELTA)
    store.append(DELTA)
    assert [store.read("a") for _ in range(3)] == [DELTA] * 3


def test_a_stall_is_found_though_psycopg_says_that_the_socket_is_ready(proxy, store, monkeypatch):
    """As its version 3.2 does each time that it has waited in vain."""

    def always_ready(steps):
        try:
            wanted, give_up_at = next(steps), time.monotonic() + 30
            while time.monotonic() < give_up_at:
                wanted = steps.send((yield wanted) or wanted)
        except StopIteration as done:
            return done.value
        pytest.fail("The stall was not found.")

    wait = psycopg.waiting.wait
    monkeypatch.setattr(
        psycopg.waiting, "wait", lambda steps, *rest, **named: wait(always_ready(steps), *rest, **named)
    )
    proxy.stall()
    with pytest.raises(StoreUnavailableError, match="did not answer"):
        store.append(DELTA)


@pytest.mark.parametrize("step", [b"BEGIN", b"SELECT 42", b"COMMIT", b"ROLLBACK"])
def test_each_step_of_a_transaction_has_a_deadline(proxy, postgres_dsn, store, step):
    proxy.stall_after(step)
    with pytest.raises(KeyError if step == b"ROLLBACK" else StoreUnavailableError), store.reading(math.inf) as sql:
        if step == b"ROLLBACK":
            raise KeyError
        sql.select("SELECT 42")
    assert proxy.traps == []
    assert store.head() == 0
    wait_until(lambda: not sessions(postgres_dsn, "state <> 'idle'"))


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_a_stalled_session_does_not_keep_the_logs_lock(postgres, postgres_dsn, pooled):
    with ExitStack() as stack:
        server = stack.enter_context(running(PgBouncer(postgres))) if pooled else postgres
        proxy = stack.enter_context(Proxy(server.port))
        dsn = proxy.through(server.through(postgres_dsn) if pooled else postgres_dsn)
        store = stack.enter_context(closing(open_store(dsn, timeout=TIMEOUT)))
        with pytest.raises(StoreUnavailableError), store.writing() as sql:
            store.backend.lock_log(sql)
            sql.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # Only the client can end this one.
            proxy.stall()
            sql.execute("DELETE FROM {meta}")
        store.append(DELTA)
        assert store.read("a") == DELTA


def test_the_server_frees_the_lock_of_a_process_that_is_cut_off_altogether(proxy, postgres_dsn, store):
    with pytest.raises(StoreUnavailableError), store.writing() as sql:
        store.backend.lock_log(sql)
        proxy.stall_all()
        wait_until(lambda: not sessions(postgres_dsn, "state = 'idle in transaction'"))
        with closing(open_store(postgres_dsn)) as other:
            other.append(DELTA)
            assert other.read("a") == DELTA
        proxy.resume()
        proxy.cut()


@pytest.mark.slow
async def test_while_everything_stalls_all_callers_are_refused_and_the_application_closes(proxy, postgres_dsn, app):
    await app.as_user("t", "u").ask("2", "main")
    proxy.stall_all()
    sending = [app.as_user("t", f"u{number}").start_chat_stream("2", "main") for number in range(200)]
    async with asyncio.timeout(60):
        results = await asyncio.gather(*sending, return_exceptions=True)
    assert all(isinstance(result, StoreUnavailableError) for result in results)
    await asyncio.wait_for(app.__aexit__(), 60)


async def test_a_stalled_listener_is_replaced(proxy, postgres_dsn, open_app, app):
    woken = asyncio.Event()
    relay = parts(app).relay
    listening = asyncio.create_task(relay.listen(lambda *_: woken.set()))

    async def hears():
        with psycopg.connect(postgres_dsn, autocommit=True) as connection:
            connection.execute("NOTIFY turnlog, 'another'")
        await asyncio.sleep(0.1)
        return woken.is_set()

    try:
        await eventually(hears)
        proxy.stall()
        await asyncio.sleep(0.2)
        woken.clear()
        assert await eventually(hears)
    finally:
        listening.cancel()


@pytest.mark.slow
def test_a_commit_that_waits_for_a_synchronous_replica_is_given_up_but_never_made_visible():
    with running(Postgres()) as server, closing(open_store(server.dsn(), timeout=TIMEOUT)) as store:
        server.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        server.restart()
        with pytest.raises(StoreUnavailableError):
            store.append(DELTA)
        assert sessions(server.dsn(), "wait_event = 'SyncRep'")
        assert store.read("a") == []
