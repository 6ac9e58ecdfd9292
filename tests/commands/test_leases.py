"""Who keeps a turn when the database, the clock, an event loop or a writer fails."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from tests.commands.test_life_of_a_turn import calling
from tests.support.inside import parts, sql_store
from tests.support.turns import assert_sound, crash, eventually, scripted, stall, until
from tools.proxy import Proxy
from tools.servers import free_port
from turnlog import Turnlog, tool
from turnlog.testing import ToolCall

LEASE = 1
HOUR_MS = 3_600_000


class Shop:
    """An application whose one tool must not be interrupted, and runs until it is let go."""

    def __init__(self, **options):
        self.runs, self.go_on = 0, threading.Event()
        tools = [tool(name="charge", **options)(self.charge)]
        self.arguments = {"model": calling(ToolCall("charge", {})), "tools": tools, "lease_seconds": LEASE}

    async def charge(self) -> str:
        self.runs += 1
        await eventually(self.go_on.is_set, 120)
        return "charged"

    async def start(self, app, count=1):
        turns = [await app.as_user("t", "u").start_chat_stream("Go") for _ in range(count)]
        await eventually(lambda: self.runs == count)
        return turns


class BlockingShop(Shop):
    async def charge(self) -> str:
        self.runs += 1
        card = "4242-secret"
        self.go_on.wait(120)
        return card


async def assert_ends(app, turn, text, status="completed"):
    client = app.as_user("t", "u")
    async with asyncio.timeout(30):
        outcome = await client.wait(turn.operation_id)
        assert (outcome.status, outcome.text) == (status, text)
        assert (await client.ask("Next", turn.stream_id)).text == "Fine."
    await assert_sound(app)


async def assert_kept(app, shop, turns):
    await asyncio.sleep(LEASE * 1.25)  # Time for a wrong takeover.
    shop.go_on.set()
    for turn in turns:
        await assert_ends(app, turn, "ok")


def step_clock(app, milliseconds):
    """Moving every stored time one way is the same as stepping the database's clock the other."""
    with sql_store(app).writing() as sql:
        sql.execute("UPDATE {leases} SET due_at = due_at - ? WHERE due_at > 0", [milliseconds])


def logged(logs, event):
    return [line for line in logs if line["event"] == event]


@asynccontextmanager
async def log_held(app):
    """As an import holds it."""
    held, done = threading.Event(), threading.Event()

    def hold():
        with parts(app).store.admin.writing():
            held.set()
            done.wait(60)

    holder = asyncio.create_task(asyncio.to_thread(hold))
    try:
        await eventually(held.is_set)
        yield
    finally:
        done.set()
        await holder


@asynccontextmanager
async def on_its_own_loop(dsn, shop):
    opened, done = threading.Event(), threading.Event()

    async def serve():
        async with Turnlog(dsn, drain_seconds=0, **shop.arguments):
            opened.set()
            await eventually(done.is_set, 120)

    server = asyncio.create_task(asyncio.to_thread(asyncio.run, serve()))
    try:
        await eventually(opened.is_set)
        yield
    finally:
        done.set()
        shop.go_on.set()
        await server


@pytest.mark.slow
async def test_a_long_transaction_costs_no_turn_though_writers_wait_for_it(make_app):
    shop = Shop()
    owner = await make_app(**shop.arguments)
    turns = await shop.start(owner, 3)
    other = await make_app(**shop.arguments)
    with capture_logs() as logs:
        async with log_held(other):
            shop.go_on.set()
            await asyncio.sleep(LEASE * 4)
        for turn in turns:
            await assert_ends(other, turn, "ok")
    assert not logged(logs, "writer_stalled")


@pytest.mark.slow
@pytest.mark.parametrize("other_is_new", [False, True])
async def test_an_outage_costs_no_turn_though_another_worker_is_back_first(
    open_app, postgres, postgres_dsn, other_is_new
):
    shop = Shop()
    arguments = shop.arguments | {"lease_seconds": 3}
    with Proxy(postgres.port) as owners, Proxy(postgres.port) as others:
        turns = await shop.start(await open_app(owners.through(postgres_dsn), **arguments), 3)
        other = None if other_is_new else await open_app(others.through(postgres_dsn), **arguments)
        for proxy in (owners, others):
            proxy.repoint(free_port())
        await asyncio.sleep(4)
        others.repoint(postgres.port)
        other = other or await open_app(others.through(postgres_dsn), **arguments)
        await asyncio.sleep(0.5)
        owners.repoint(postgres.port)
        await asyncio.sleep(2)
        await assert_kept(other, shop, turns)


@pytest.mark.slow
async def test_a_read_only_spell_costs_no_turn(open_app, postgres, postgres_dsn):
    def set_read_only(value):
        name = postgres_dsn.rpartition("/")[2]
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        postgres.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")

    shop = Shop()
    arguments = shop.arguments | {"lease_seconds": 3}
    turns = await shop.start(await open_app(postgres_dsn, **arguments), 3)
    others = [await open_app(postgres_dsn, **arguments) for _ in range(3)]
    await asyncio.to_thread(set_read_only, "on")
    await asyncio.sleep(4)
    await asyncio.to_thread(set_read_only, "off")
    await asyncio.sleep(2)
    await assert_kept(others[0], shop, turns)


async def test_a_clock_that_steps_costs_no_turn(make_app):
    shop = Shop()
    turns = await shop.start(await make_app(**shop.arguments))
    # Its own lease is short, and it must go by the owner's.
    other = await make_app(**shop.arguments | {"lease_seconds": 0.1})
    for step in (HOUR_MS, -HOUR_MS, HOUR_MS, HOUR_MS, HOUR_MS):
        step_clock(other, step)
        await asyncio.sleep(0.15)
    await assert_kept(other, shop, turns)


@pytest.mark.parametrize("step", [HOUR_MS, -HOUR_MS])
async def test_a_dead_workers_turn_is_taken_over_whatever_the_clock_does(make_app, step):
    shop = Shop()
    dying = await make_app(**shop.arguments)
    [turn] = await shop.start(dying)
    crash(dying)
    await dying.__aexit__()
    step_clock(await make_app(worker=False), step)
    await assert_ends(await make_app(**shop.arguments | {"lease_seconds": 3_600}), turn, "unknown")


@pytest.mark.parametrize("cause", ["accepted", "released", "approved", "cancelled", "cancelled_waiting"])
async def test_a_ready_turn_is_due_after_the_clock_steps_back(make_app, cause):
    shop = Shop(needs_approval=True)
    shop.go_on.set()
    server = await make_app(worker=False)
    client = server.as_user("t", "u")
    turn = await client.start_chat_stream("Go" if cause in ("approved", "cancelled_waiting") else "Hi")
    if cause == "released":
        leaving = await make_app(model=scripted(["Fi", stall]))
        await until(server, turn.operation_id, "assistant_delta")
        await leaving.__aexit__()
    elif cause in ("approved", "cancelled_waiting"):
        leaving = await make_app(**shop.arguments)
        [call] = (await client.wait(turn.operation_id)).approvals
        await leaving.__aexit__()
    if cause == "approved":
        assert await client.decide(turn.operation_id, call.tool_call_id, True)
    elif cancelled := cause.startswith("cancelled"):
        assert await client.cancel_chat_operation(turn.operation_id)
    step_clock(server, -HOUR_MS)
    await make_app(**shop.arguments)
    if cause == "approved":
        await assert_ends(server, turn, "ok")
    else:
        await assert_ends(server, turn, *(("", "cancelled") if cancelled else ("Fine.",)))


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_blocked_loop_loses_its_turn_and_the_log_says_where(make_app, dsn, cancel):
    shop, server = BlockingShop(), await make_app(worker=False)
    with capture_logs() as logs:
        async with on_its_own_loop(dsn, shop):
            [turn] = await shop.start(server)
            await make_app(**shop.arguments)
            if cancel:
                assert await server.as_user("t", "u").cancel_chat_operation(turn.operation_id)
            await assert_ends(server, turn, *(("", "cancelled") if cancel else ("unknown",)))
    [line] = [line for line in logged(logs, "event_loop_blocked") if " in charge" in line["stack"]]
    assert __file__ in line["stack"] and "secret" not in str(logs)
    assert shop.runs == 1
    await assert_sound(server)


@pytest.mark.slow
async def test_a_lone_worker_goes_on_after_its_loop_was_blocked(make_app, dsn):
    shop, server = BlockingShop(), await make_app(worker=False)

    async def is_abandoned():
        return (await server.status()).turns.abandoned

    async with on_its_own_loop(dsn, shop):
        [turn] = await shop.start(server)
        await eventually(is_abandoned)
        await asyncio.sleep(LEASE)
        shop.go_on.set()
        await assert_ends(server, turn, "ok")


async def test_a_writer_that_alone_is_stuck_loses_its_turn(make_app, monkeypatch):
    shop, unstuck = Shop(), asyncio.Event()
    owner = await make_app(**shop.arguments)
    [turn] = await shop.start(owner)
    append = parts(owner).store.append

    async def stuck(*arguments, **options):
        await unstuck.wait()
        await append(*arguments, **options)

    monkeypatch.setattr(parts(owner).store, "append", stuck)
    other = await make_app(**shop.arguments)
    with capture_logs() as logs:
        try:
            shop.go_on.set()
            await assert_ends(other, turn, "unknown")
        finally:
            unstuck.set()
    assert len(logged(logs, "writer_stalled")) == 1
    await other.__aexit__()
    assert (await owner.as_user("t", "u").ask("Again", turn.stream_id)).text == "Fine."
    await assert_sound(owner)
