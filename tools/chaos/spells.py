"""Faults that last, each with what must hold through it.

A fault is a context manager. What it does before its `yield` is the spell. What it does after is what an operator would
do by hand, and comes only once the cluster has got over it alone, or has failed to.
"""

import asyncio
import contextlib
import signal
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from random import Random
from typing import NamedTuple

import psycopg

from tools.chaos import spell_checks as checks
from tools.chaos.application import BLOCK, BLOCKED, HOLD, RUNS
from tools.chaos.cluster import LEASE_SECONDS
from tools.chaos.stage import Stage, until
from tools.noisy_tenant import NoisyTenant

_SECONDS = 2.5 * LEASE_SECONDS
_HELD_TOOLS = 8
_NOISY_REQUESTS = 200
_MOST_NOISE_BYTES = 50 * 2**20


@asynccontextmanager
async def swallow_a_commit(stage: Stage, chance: Random) -> AsyncIterator[None]:
    """PostgreSQL carries out a worker's commit, and nothing more passes on that connection."""
    proxy = stage.cluster.postgres_proxy
    proxy.stall_after(b"internal:model_response")
    await until(lambda: not proxy.traps, "a commit to swallow")
    await stage.cancel_a_turn_of(stage.cluster.workers[0].process.pid)
    yield
    proxy.cut()


@asynccontextmanager
async def stall_postgres(stage: Stage, chance: Random) -> AsyncIterator[None]:
    """All the open connections of a server and a worker go silent, as when a firewall forgets them."""
    stage.cluster.postgres_proxy.stall()
    await stage.cancel_a_turn_of(stage.cluster.workers[0].process.pid)
    yield
    stage.cluster.postgres_proxy.cut()


@asynccontextmanager
async def stall_redis(stage: Stage, chance: Random) -> AsyncIterator[None]:
    """For a server and a worker it accepts connections, and answers nothing."""
    proxy = stage.cluster.redis_proxy
    proxy.stall_all()
    await asyncio.sleep(_SECONDS / 2)
    await stage.cancel_a_turn_of(stage.cluster.workers[0].process.pid)
    await asyncio.sleep(_SECONDS / 2)
    yield
    proxy.resume()
    proxy.cut()


@asynccontextmanager
async def block_an_event_loop(stage: Stage, chance: Random) -> AsyncIterator[None]:
    """A tool blocks its worker's loop. The worker wakes only when its turns have been ended by the other."""
    blocked = stage.cluster.folder / BLOCKED
    (stage.cluster.folder / BLOCK).touch()
    await until(lambda: blocked.exists() and blocked.read_text(), "a tool to block")
    await stage.cancel_a_turn_of(int(blocked.read_text()))
    yield
    blocked.unlink()


@asynccontextmanager
async def long_outage(stage: Stage, chance: Random) -> AsyncIterator[None]:
    async with _tools_running(stage):
        await asyncio.to_thread(stage.cluster.postgres.stop, chance.choice([signal.SIGQUIT, signal.SIGINT]))
        await asyncio.sleep(_SECONDS)
        await stage.note_readiness()
        await asyncio.to_thread(stage.cluster.postgres.start)
    yield


@asynccontextmanager
async def read_only(stage: Stage, chance: Random) -> AsyncIterator[None]:
    """As in a failover, connections are dropped, and those that are opened meanwhile stay read-only for good."""
    postgres, name = stage.cluster.postgres, stage.cluster.database
    drop_connections = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
    async with _tools_running(stage):
        await asyncio.to_thread(postgres.execute, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        await asyncio.to_thread(postgres.execute, drop_connections)
        await asyncio.sleep(_SECONDS)
        await stage.note_readiness()
        await asyncio.to_thread(postgres.execute, f"ALTER DATABASE {name} RESET default_transaction_read_only")
    yield
    if not stage.has_recovered:
        await asyncio.to_thread(postgres.execute, drop_connections)


@asynccontextmanager
async def _tools_running(stage: Stage) -> AsyncIterator[None]:
    """Unsafe tools go on for a lease past the end. A turn that has events to commit wins against a claim by itself."""
    hold, runs = stage.cluster.folder / HOLD, stage.cluster.folder / RUNS
    hold.touch()
    before = runs.read_text().count("\n")
    await until(lambda: runs.read_text().count("\n") >= before + _HELD_TOOLS, "tools to start")
    yield
    await asyncio.sleep(LEASE_SECONDS)
    hold.unlink()


@asynccontextmanager
async def vacuum(stage: Stage, chance: Random) -> AsyncIterator[None]:
    await _maintain(stage, "VACUUM (FREEZE, DISABLE_PAGE_SKIPPING)")
    yield


@asynccontextmanager
async def analyze(stage: Stage, chance: Random) -> AsyncIterator[None]:
    await _maintain(stage, "ANALYZE")
    yield


async def _maintain(stage: Stage, command: str) -> None:
    """It pauses after every page, and is stopped in the end, so it lasts as long on a small log as on a large one."""
    async with await psycopg.AsyncConnection.connect(stage.cluster.dsn, autocommit=True) as connection:
        await connection.execute("SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1")
        await connection.execute(f"SET statement_timeout = {int(_SECONDS * 1000)}".encode())
        with contextlib.suppress(psycopg.errors.QueryCanceled):
            while True:
                await connection.execute(f"{command} turnlog_events".encode())


@asynccontextmanager
async def noisy_tenant(stage: Stage, chance: Random) -> AsyncIterator[None]:
    """It goes on until it has had `_NOISY_REQUESTS` answers, unless its time or its room in the database is used up."""

    def size() -> int:
        return int(stage.cluster.rows("SELECT pg_database_size(current_database())")[0][0])

    noise = await asyncio.to_thread(NoisyTenant, stage.cluster.ports, stage.cluster.secret)
    most, end = await asyncio.to_thread(size) + _MOST_NOISE_BYTES, time.monotonic() + checks.RECOVERY_SECONDS
    async with asyncio.TaskGroup() as group:
        running = group.create_task(noise.run())
        while (
            noise.outcomes.total() < _NOISY_REQUESTS and time.monotonic() < end and await asyncio.to_thread(size) < most
        ):
            await asyncio.sleep(0.25)
        running.cancel()
    stage.crowd.actions["requests of the noisy tenant"] += noise.outcomes.total()
    stage.crowd.journal.spells[-1].noise = Counter(status for _, status in noise.outcomes.elements())
    yield


class Lasting(NamedTuple):
    strike: Callable[[Stage, Random], AbstractAsyncContextManager[None]]
    checks: tuple[checks.Check, ...]


_AWAY = (checks.said_not_ready, checks.accepts_soon_after, checks.no_turn_is_taken)
SPELLS = {
    strike.__name__: Lasting(strike, (checks.recovers, *more))
    for strike, *more in (
        (swallow_a_commit,),
        (stall_postgres,),
        (stall_redis, checks.all_are_served),
        (block_an_event_loop,),
        (long_outage, *_AWAY),
        (read_only, *_AWAY),
        (vacuum, checks.all_are_served),
        (analyze, checks.all_are_served),
        (noisy_tenant, checks.all_are_served, checks.noise_was_made),
    )
}
