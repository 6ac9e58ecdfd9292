"""Rebuild a large log's read models in one process, while another runs turns and checks every query.

python benchmarks/online_rebuild.py --events 1000000 [--dsn postgresql://...]

At a tenth of the size and at the whole, it also times a rebuild against only reading and decoding the log, and gives
the peak memory of a rebuild and a verify. The database must be empty.
"""

import argparse
import asyncio
import itertools
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from turnlog import Turnlog, TurnlogError, tool
from turnlog.adapters.store.opening import open_store
from turnlog.testing import ScriptedModel, ToolCall

AT_ONCE = 50
TURNS_A_CONVERSATION = 5


@tool
async def lookup(key: str) -> str:
    """Give a kilobyte about a key."""
    return (f"{key} " * 1_000)[:1_000]


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    for number in range(100):
        yield f"w{number:02} "
        await asyncio.sleep(0)
    if request.messages[-1].role == "user":
        yield ToolCall("lookup", {"key": request.messages[-1].text[:12]})


def question(name: str) -> str:
    return f"{name} ".ljust(100, "?")


async def fill(app: Turnlog, events: int, names: "itertools.count[int]") -> None:
    store = app._open.services.store

    async def chat() -> None:
        while await asyncio.to_thread(store.head) < events:
            name = next(names)
            client = app.as_user(f"tenant{name % 10}", f"user{name % 500}")
            for number in range(TURNS_A_CONVERSATION):
                await client.ask(question(f"{name}.{number}"), stream_id=f"s{name}")

    await asyncio.gather(*(chat() for _ in range(AT_ONCE)))


async def apart(job: str, dsn: str) -> dict[str, float]:
    """Run a job in a process of its own, so that its peak memory is its own."""
    child = await asyncio.create_subprocess_exec(
        sys.executable, __file__, "--job", job, "--dsn", dsn, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await child.communicate()
    if child.returncode:
        raise SystemExit(f"The {job} failed.")
    figures: dict[str, float] = json.loads(output)
    return figures


def read_log(dsn: str) -> None:
    """Through the library's recorder and the mapper, in pages."""
    store, position = open_store(dsn), 1
    while page := store.application.recorder.select_notifications(position, 1_000):
        for notification in page:
            store.application.mapper.to_domain_event(notification)
        position = page[-1].id + 1
    store.close()


async def do_job(job: str, dsn: str) -> None:
    async with Turnlog(dsn, worker=False) as app:
        began, cpu = time.perf_counter(), time.process_time()
        if job == "read":
            await asyncio.to_thread(read_log, dsn)
        elif job == "rebuild":
            await app.rebuild()
        elif problems := (await app.verify()).problems:
            raise SystemExit("\n".join(problems))
        took = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
        print(json.dumps({**took, "megabytes": peak_megabytes()}))


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage also counts the parent before the exec.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


async def traffic(app: Turnlog, label: str, work: "asyncio.Future[Any]") -> int:
    """Chat until the work is done. Each query must see its own turn and the log's oldest and newest conversations."""
    turns: list[float] = []
    queries: list[float] = []
    wrong = 0
    (newest,) = await app.conversations(tenant_id="tenant0", limit=1)

    async def chat(user: str) -> None:
        nonlocal wrong
        client = app.as_user("online", user)
        while not work.done():
            began = time.perf_counter()
            outcome = await client.ask(question(user))
            turns.append(time.perf_counter() - began)
            try:
                began = time.perf_counter()
                mine = await client.messages(outcome.stream_id)
                queries.append(time.perf_counter() - began)
                first = await app.as_user("tenant0", "user0").messages("s0")
                last = await app.as_user("tenant0", newest.user_id).messages(newest.stream_id)
                wrong += mine[-1].text != outcome.text or {len(first), len(last)} != {2 * TURNS_A_CONVERSATION}
            except (TurnlogError, IndexError):
                wrong += 1
            await asyncio.sleep(0.05)

    await asyncio.gather(*(chat(f"{label}{number}") for number in range(4)))
    times = "; ".join(
        f"{name} median {statistics.median(found) * 1000:.0f} ms, worst {max(found) * 1000:.0f} ms"
        for name, found in (("turn", turns), ("query", queries))
    )
    print(f"{label}: {len(turns)} turns, {wrong} failed or wrong queries; {times}")
    return wrong


async def main(dsn: str, events: int) -> None:
    names, peaks = itertools.count(), []
    async with Turnlog(dsn, model=ScriptedModel(script), tools=[lookup]) as app:
        if app._open.services.store.head():
            raise SystemExit("The database must be empty.")
        for size in (events // 10, events):
            await fill(app, size, names)
            await app._open.read_models.catch_up()
            read, rebuild, verify = [await apart(job, dsn) for job in ("read", "rebuild", "verify")]
            peaks.append((rebuild["megabytes"], verify["megabytes"]))
            print(
                f"{app._open.services.store.head():,} events: reading {read['seconds']:.2f} s;"
                f" rebuild {rebuild['seconds']:.2f} s ({rebuild['seconds'] / read['seconds']:.2f}x;"
                f" {rebuild['cpu'] / read['cpu']:.2f}x by this process's CPU time),"
                f" {rebuild['megabytes']:.0f} MB; verify {verify['seconds']:.2f} s, {verify['megabytes']:.0f} MB"
            )
        (small_rebuild, small_verify), (large_rebuild, large_verify) = peaks
        print(f"Memory: rebuild {large_rebuild / small_rebuild:.2f}x, verify {large_verify / small_verify:.2f}x")
        wrong = await traffic(app, "Alone", asyncio.ensure_future(asyncio.sleep(3)))
        rebuilding = asyncio.ensure_future(apart("rebuild", dsn))
        wrong += await traffic(app, "During a rebuild", rebuilding)
        print(f"That rebuild took {rebuilding.result()['seconds']:.2f} s")
    if wrong:
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--dsn", help="an empty database; a temporary SQLite file by default")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        asyncio.run(do_job(arguments.job, arguments.dsn))
    else:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(arguments.dsn or f"{folder}/rebuild.db", arguments.events))
