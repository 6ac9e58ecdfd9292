"""Jobs on a log of a million events. Each has a process of its own, so that its peak memory is its own."""

import asyncio
import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path

from benchmarks.bench import apart
from benchmarks.systems.turnlog import application
from benchmarks.workload import Turn
from turnlog import Turnlog, TurnlogError
from turnlog.adapters.store import mapper
from turnlog.adapters.store.opening import open_store
from turnlog.application import internals
from turnlog.commands.ports.admin import StoredRow

_CONVERSATIONS = 50
_TURNS_A_CONVERSATION = 5
_COPY = "x"


async def fill(dsn: str, events: int) -> dict[str, float]:
    """Run conversations of workload W, then copy their events under new ids until the log has so many."""
    async with application(dsn) as app:
        parts = internals(app).parts

        async def chat(number: int) -> None:
            client = app.as_user(f"tenant{number % 10}", f"user{number}")
            for index in range(_TURNS_A_CONVERSATION):
                await client.ask(Turn(number * _TURNS_A_CONVERSATION + index).message, f"s{number}")

        if not await parts.store.head():
            await asyncio.gather(*map(chat, range(_CONVERSATIONS)))
        originals = []
        async for logged in app.events():
            if _COPY in logged.originator_id:
                break
            originals.append(StoredRow(logged.originator_id, logged.originator_version, *mapper.encode(logged)))
        while (head := await parts.store.head()) < events:
            with parts.store.admin.writing() as rows:
                rows.append([_copied(row, f"{_COPY}{head:x}") for row in originals], leases=False)
        await parts.read_models.catch_up()
        return {"events": head}


def _copied(row: StoredRow, mark: str) -> StoredRow:
    aggregate_id, version, topic, state = row
    for start in ('"cv_', '"op_', '"stream_id":"'):
        state = state.replace(start.encode(), f"{start}{mark}".encode())
    return StoredRow(aggregate_id.replace("_", f"_{mark}"), version, topic, state)


def _read_through_the_library(dsn: str) -> None:
    store, position = open_store(dsn), 1
    while page := store.recorder.select_notifications(position, 1_000):
        for notification in page:
            store.events.mapper.to_domain_event(notification)
        position = page[-1].id + 1
    store.close()


async def measure(dsn: str, job: str) -> dict[str, float]:
    async with Turnlog(dsn, worker=False) as app:
        began = time.perf_counter()
        if job == "read":
            await asyncio.to_thread(_read_through_the_library, dsn)
        elif job == "rebuild":
            await app.rebuild()
        elif job == "export":
            with open(os.devnull, "wb") as nowhere:
                await app.export(to=nowhere)
        elif problems := (await app.verify()).problems:
            raise SystemExit("\n".join(problems))
        return {"seconds": time.perf_counter() - began, "megabytes": _peak_megabytes()}


def _peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage also counts the parent before the exec.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


async def chat_during_a_rebuild(dsn: str) -> dict[str, float]:
    """Each query must see its own turn, and the whole of the log's oldest and newest conversations."""
    turns: list[float] = []
    queries: list[float] = []
    wrong = 0
    async with application(dsn) as app:
        (newest,) = await app.conversations(limit=1)
        ends = [("tenant0", "user0", "s0"), (newest.tenant_id, newest.user_id, newest.stream_id)]
        rebuilding = asyncio.create_task(asyncio.to_thread(apart, "benchmarks.large_log", "rebuild", dsn))

        async def chat(user: str) -> None:
            nonlocal wrong
            client = app.as_user("online", user)
            while not rebuilding.done():
                began = time.perf_counter()
                outcome = await client.ask(Turn(len(turns)).message)
                turns.append(time.perf_counter() - began)
                try:
                    began = time.perf_counter()
                    mine = await client.messages(outcome.stream_id)
                    queries.append(time.perf_counter() - began)
                    sizes = {len(await app.as_user(*end[:2]).messages(end[2])) for end in ends}
                    wrong += mine[-1].text != outcome.text or sizes != {2 * _TURNS_A_CONVERSATION}
                except (TurnlogError, IndexError):
                    wrong += 1
                await asyncio.sleep(0.05)

        await asyncio.gather(*(chat(f"user{number}") for number in range(4)))
    return {
        **rebuilding.result(),
        "turns": len(turns),
        "wrong": wrong,
        "turn_ms": statistics.median(turns) * 1000,
        "slowest_turn_ms": max(turns) * 1000,
        "slowest_query_ms": max(queries) * 1000,
    }


if __name__ == "__main__":
    name, dsn, *size = sys.argv[1:]
    work = fill(dsn, int(size[0])) if size else chat_during_a_rebuild(dsn) if name == "online" else measure(dsn, name)
    print(json.dumps(asyncio.run(work)))
