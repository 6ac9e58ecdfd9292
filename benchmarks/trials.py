"""One measurement, in a process of its own: `python -m benchmarks.trials NAME JSON` prints its figures."""

import asyncio
import itertools
import json
import os
import random
import resource
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from typing import Any

import psutil

from benchmarks.systems import Opened, Stores, open_system
from benchmarks.workload import PACED_TURN_SECONDS, Turn

Figures = dict[str, float]
_WARM_UP = 10**6


async def _checked(system: Opened, turn: Turn) -> Turn:
    await system.run(turn)
    turn.check()
    return turn


async def _warm_up(system: Opened) -> None:
    await asyncio.gather(*(_checked(system, Turn(_WARM_UP + number)) for number in range(3)))
    if system.settle:
        await system.settle()


async def burst(stores: Stores, name: str, at_once: int, seconds: float) -> Figures:
    """Each lane starts turns until the time is up, and every turn that began counts, with the time to finish it."""
    async with open_system(name, stores) as system:
        await _warm_up(system)
        numbers, began = itertools.count(), time.perf_counter()

        async def lane() -> None:
            while time.perf_counter() - began < seconds:
                await _checked(system, Turn(next(numbers)))

        await asyncio.gather(*(lane() for _ in range(at_once)))
        if system.settle:
            await system.settle()
        return {"turns_per_second": next(numbers) / (time.perf_counter() - began)}


async def paced(stores: Stores, name: str, at_once: int) -> Figures:
    """Lanes start at random within one turn's length, and each runs two turns, so all overlap for that long."""
    delays: list[float] = []
    overruns: list[float] = []
    async with open_system(name, stores) as system:
        await _warm_up(system)
        before = _stored_bytes(stores)

        async def lane(number: int) -> None:
            await asyncio.sleep(random.Random(number).uniform(0, PACED_TURN_SECONDS))
            for turn_number in (number, at_once + number):
                began = time.perf_counter()
                delays.extend((await _checked(system, Turn(turn_number, paced=True))).delays)
                overruns.append(time.perf_counter() - began - PACED_TURN_SECONDS)

        await asyncio.gather(*(lane(number) for number in range(at_once)))
        if system.settle:
            await system.settle()
        stored = _stored_bytes(stores) - before
    percentiles = statistics.quantiles(delays, n=100)
    return {
        "p50_ms": percentiles[49] * 1000,
        "p99_ms": percentiles[98] * 1000,
        "overrun_seconds": max(overruns),
        "bytes_per_turn": stored / (2 * at_once),
    }


def _stored_bytes(stores: Stores) -> int:
    if stores.on_postgres:
        return 0
    with closing(sqlite3.connect(stores.dsn)) as connection:
        (size,) = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return int(size[0])


async def long_conversation(stores: Stores, context_size: int) -> Figures:
    """The mean of the forty turns around the 100th, and of those around the 1,000th, with their summaries."""
    from benchmarks.systems.turnlog import application, run_turn

    seconds = []
    async with application(stores.dsn) as app:
        for number in range(1_020):
            turn, began = Turn(number), time.perf_counter()
            await run_turn(app.as_user("t", "u"), turn, stream_id="long", context_size=context_size)
            seconds.append(time.perf_counter() - began)
            turn.check()
    return {"ms_at_100": statistics.mean(seconds[80:120]) * 1000, "ms_at_1000": statistics.mean(seconds[980:]) * 1000}


async def idle_subscribers(stores: Stores, count: int, follow: bool = False) -> Figures:
    """Each has a turn of its own, which stays queued, as the server runs none. Or it follows that conversation."""
    from benchmarks.service import NO_QUOTAS, serving

    async with serving(stores.dsn, "--no-worker", **NO_QUOTAS) as service:
        turns: list[str] = []
        while len(turns) < count + 100:
            streams = [str(len(turns) + number) for number in range(50)]
            started = await asyncio.gather(*(service.start("hello", stream_id) for stream_id in streams))
            turns += streams if follow else started
        held = []

        async def subscribe(ids: list[str]) -> int:
            for key in ids:
                held.append(await (service.follow if follow else service.subscribe)(key))
                await held[-1][0].readuntil(b"UserMessageEvent")
            await asyncio.sleep(1)
            return int(psutil.Process(service.pid).memory_info().rss)

        before = await subscribe(turns[:100])
        return {"bytes_each": (await subscribe(turns[100 : count + 100]) - before) / count}


async def consumer_delay(stores: Stores, at_once: int) -> Figures:
    """Of every event of paced turns, in another application than the one that commits it, which runs the turns."""
    from benchmarks.systems.turnlog import application, run_turn

    delays: list[float] = []
    ended: list[int] = []
    consuming = application(stores.dsn, name="consuming")

    @consuming.consumer("timer")
    async def time_it(logged: Any) -> None:
        delays.append(time.time() * 1000 - logged.at / 1000)  # An event's time is from before its commit.
        if logged.event.type == "message_end":
            ended.append(logged.position)

    async with consuming, application(stores.dsn) as app:

        async def lane(number: int) -> None:
            await asyncio.sleep(random.Random(number).uniform(0, PACED_TURN_SECONDS))
            await run_turn(app.as_user("t", f"u{number}"), Turn(number, paced=True))

        await asyncio.gather(*(lane(number) for number in range(at_once)))
        while len(ended) < at_once:
            await asyncio.sleep(0.05)
    percentiles = statistics.quantiles(delays, n=100)
    return {"p50_ms": percentiles[49], "p99_ms": percentiles[98], "longest_ms": max(delays)}


async def noisy_tenant(stores: Stores, seconds: float) -> Figures:
    from benchmarks.two_tenants import measure

    return await measure(stores.dsn, seconds)


async def database_ceiling(stores: Stores, writers: int, rows: int, seconds: float) -> Figures:
    """Threads that only commit a real turn's rows, already encoded, under new ids."""
    from eventsourcing.persistence import StoredEvent

    from benchmarks.systems.turnlog import application
    from turnlog.adapters.store.opening import open_store

    async with application(stores.dsn) as app:
        turn = Turn(0, paced=True)
        outcome = await app.as_user("t", "u").ask(turn.message)
    store = open_store(stores.dsn)
    sample = [store.encode(recorded) for recorded in store.read(outcome.operation_id)]
    commits, began = itertools.count(), time.perf_counter()

    def write() -> None:
        source = itertools.cycle(sample)
        while time.perf_counter() - began < seconds:
            group = [StoredEvent(os.urandom(8).hex(), *row[1:]) for row in itertools.islice(source, rows)]
            store.recorder.insert_events(group)
            next(commits)

    await asyncio.gather(*(asyncio.to_thread(write) for _ in range(writers)))
    rate = next(commits) / (time.perf_counter() - began)
    store.close()
    return {"commits_per_second": rate, "events_per_second": rate * rows, "events_per_turn": len(sample)}


if __name__ == "__main__":
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536) if hard > 0 else 10_240, hard))
    arguments = json.loads(sys.argv[2])
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](Stores(*arguments.pop("stores")), **arguments))))
