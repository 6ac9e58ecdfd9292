import asyncio
import signal
from contextlib import closing

import psycopg
import pytest

from tests.support.counting import counted, counting_worker, read_through_the_gate, script
from tests.support.needs import running
from tests.support.turns import assert_sound, collect, of_type, scripted, stall, until
from tools.proxy import Proxy
from tools.servers import PgBouncer, Postgres, free_port
from turnlog import StoreError, StoreFullError, StoreUnavailableError
from turnlog.adapters.store.opening import open_store
from turnlog.testing import ScriptedModel


@pytest.fixture(scope="module")
def own_postgres():
    with running(Postgres()) as server:
        yield server


async def test_a_restart_while_idle_goes_unnoticed(own_postgres, open_app):
    dsn = own_postgres.new_database()
    with counting_worker(dsn):
        app = await open_app(dsn, worker=False)
        client = app.as_user("t", "u")
        await client.ask("2", "main")
        await asyncio.to_thread(own_postgres.restart)
        assert (await client.ask("3", "main")).text == counted(3)
        assert len(await client.messages("main")) == 4
        await assert_sound(app)


@pytest.mark.parametrize("how", [signal.SIGQUIT, signal.SIGINT], ids=["crash", "clean"])
async def test_a_restart_in_mid_stream_loses_and_doubles_nothing(own_postgres, open_app, tmp_path, how):
    dsn, gate = own_postgres.new_database(), tmp_path / "gate"

    async def go_on_while_it_is_down():
        await asyncio.to_thread(own_postgres.stop, how)
        gate.touch()
        await asyncio.sleep(0.3)
        await asyncio.to_thread(own_postgres.start)

    with counting_worker(dsn):
        app = await open_app(dsn, worker=False)
        await read_through_the_gate(app.as_user("t", "u"), 200, gate, go_on_while_it_is_down)
        await assert_sound(app)


async def test_while_it_is_down_a_message_is_refused_and_leaves_no_trace(own_postgres, open_app):
    app = await open_app(own_postgres.new_database())
    client = app.as_user("t", "u")
    await client.ask("before", "main")
    await asyncio.to_thread(own_postgres.stop)
    try:
        sending = (client.start_chat_stream("during", stream_id) for stream_id in ("main", "other", None) * 10)
        assert {type(error) for error in await asyncio.gather(*sending, return_exceptions=True)} == {
            StoreUnavailableError
        }
    finally:
        await asyncio.to_thread(own_postgres.start)
    await client.ask("after", "main")
    assert [item.event.text async for item in app.events() if item.event.type == "user_message"] == ["before", "after"]
    await assert_sound(app)


async def test_a_lost_reply_to_a_commit_doubles_nothing(postgres, postgres_dsn, open_app):
    with Proxy(postgres.port) as proxy:
        app = await open_app(proxy.through(postgres_dsn), model=ScriptedModel(script))
        for marker in (b"'user_message'", b"'internal:model_request'", b"'assistant_delta'", b"'message_end'"):
            proxy.cut_after(marker)
        outcomes = await asyncio.gather(*(app.as_user("t", f"u{n}").ask("30", "main") for n in range(3)))
        assert proxy.traps == []
        for outcome in outcomes:
            assert outcome.text == counted(30)
            assert not of_type(await collect(app, outcome.operation_id), "attempt_superseded")
        assert len([item async for item in app.events() if item.event.type == "user_message"]) == 3
        assert (await app.as_user("t", "u0").ask("2", "main")).status == "completed"
        await assert_sound(app)
        await app.__aexit__()


async def test_everything_works_behind_pgbouncer(postgres, postgres_dsn, open_app, tmp_path):
    with running(PgBouncer(postgres)) as bouncer, counting_worker(dsn := bouncer.through(postgres_dsn)):
        app = await open_app(dsn, worker=False)
        client = app.as_user("t", "u")
        await read_through_the_gate(client, 100, tmp_path / "gate", app.rebuild)
        outcomes = await asyncio.gather(*(client.ask("20") for _ in range(20)))
        assert {outcome.text for outcome in outcomes} == {counted(20)}
        operation_id, stream_id = await client.start_chat_stream(f"20 {tmp_path / 'never'}")
        await until(client, operation_id, "assistant_delta")
        assert await client.cancel_chat_operation(operation_id)
        assert (await client.wait(operation_id)).status == "cancelled"
        assert len(await client.messages(stream_id)) == 2
        await assert_sound(app)
        await app.__aexit__()


@pytest.mark.parametrize("schema", ["chat", 'An "odd"? 100% {name}'])
async def test_every_table_is_in_the_chosen_schema(postgres_dsn, open_app, schema):
    app = await open_app(postgres_dsn, postgres_schema=schema)
    outcome = await app.as_user("t", "u").ask("hello")
    await app.rebuild()
    assert len(await app.as_user("t", "u").messages(outcome.stream_id)) == 2
    with psycopg.connect(postgres_dsn) as connection:
        rows = connection.execute("SELECT schemaname, tablename FROM pg_tables WHERE schemaname !~ '^(pg_|info)'")
        assert {(name, table[:8]) for name, table in rows} == {(schema, "turnlog_")}
    beside = await open_app(postgres_dsn)
    assert await beside.as_user("t", "u").cancel_chat_operation(outcome.operation_id) is False
    assert [item async for item in beside.events()] == []


async def test_libpqs_options_are_obeyed(postgres_dsn, open_app):
    short = postgres_dsn.replace("postgresql://", "postgres://")
    app = await open_app(f"{short}?sslmode=disable&application_name=shop", model=scripted(["hi", stall]))
    await app.as_user("t", "u").start_chat_stream("hello")
    with psycopg.connect(postgres_dsn) as connection:
        assert connection.execute("SELECT 1 FROM pg_stat_activity WHERE application_name = 'shop'").fetchall()
    with pytest.raises(StoreUnavailableError, match="SSL"):
        await open_app(f"{postgres_dsn}?sslmode=require")


async def test_a_server_that_is_not_there_is_named_without_the_password(open_app):
    with pytest.raises(StoreUnavailableError, match="refused") as caught:
        await open_app(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/chat")
    assert "hunter2" not in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("condition", "kind", "words"),
    [
        ("disk_full", StoreFullError, "disk is full"),
        ("out_of_memory", StoreUnavailableError, "out of memory"),
        ("too_many_connections", StoreUnavailableError, "too busy"),
        ("io_error", StoreUnavailableError, "Try again"),
        ("deadlock_detected", StoreUnavailableError, "Try again"),
        ("program_limit_exceeded", StoreError, "refused a statement"),
    ],
)
def test_trouble_that_passes_is_told_from_trouble_that_stays(postgres_dsn, condition, kind, words):
    with closing(open_store(postgres_dsn)) as store, pytest.raises(kind, match=words), store.writing() as sql:
        sql.execute(f"DO $$ BEGIN RAISE {condition}; END $$")
