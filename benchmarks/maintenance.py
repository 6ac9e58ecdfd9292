"""How long a message waits to be accepted while another process imports a large log, and then erases a tenant of it."""

import asyncio
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.bench import Bench, apart, spread, table
from tools import release
from turnlog import Turnlog, UnavailableError

_PAUSE_SECONDS = 0.02


async def longest_wait(dsn: str, variables: dict[str, str], *command: str) -> float:
    """In seconds. A message that is refused is sent again, and its wait goes on."""
    longest = 0.0
    async with Turnlog(dsn, worker=False) as app:
        client = app.as_user("quiet", "user")
        await client.start_chat_stream("Hello")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "turnlog", *command, "--dsn", dsn), env=variables, stdout=asyncio.subprocess.DEVNULL
        )
        while process.returncode is None:
            began, operation_id = time.perf_counter(), None
            while operation_id is None:
                with suppress(UnavailableError):
                    operation_id, _ = await client.start_chat_stream("Hello")
            longest = max(longest, time.perf_counter() - began)
            await asyncio.sleep(max(_PAUSE_SECONDS, longest / 10))
    if process.returncode:
        raise SystemExit(f"turnlog {command[0]} failed.")
    return longest


async def _export(dsn: str, to: Path) -> int:
    async with Turnlog(dsn, worker=False) as app:
        return await app.export(to=to)


def maintenance(bench: Bench) -> None:
    """The longest that a message waits beside an import and an erasure, now and with the last release."""
    with tempfile.TemporaryDirectory() as name:
        release.lay_out(folder := Path(name))
        apart("benchmarks.large_log", "fill", source := str(folder / "source.db"), "1" if bench.quick else "100000")
        events = asyncio.run(_export(source, file := folder / "all.jsonl"))
        jobs = {
            "import": ("import", str(file)),
            "the same import again": ("import", str(file)),
            "erase a tenth of it": ("erase", "--tenant-id", "tenant0", "--yes", "--no-vacuum"),
        }
        for store in bench.stores:
            waits: defaultdict[tuple[str, Path | None], list[float]] = defaultdict(list)
            for side in (folder, None) * bench.rounds:
                with bench.database(store) as dsn:
                    for job, command in jobs.items():
                        waits[job, side].append(asyncio.run(longest_wait(dsn, release.environment(side), *command)))
            rows = [[job, spread(waits[job, None]), spread(waits[job, folder])] for job in jobs]
            table(f"{store}, {events:,} events: longest wait, s", ["Now", "Last release"], rows)
