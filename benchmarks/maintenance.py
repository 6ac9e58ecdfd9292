"""How long a message waits to be accepted while another process imports a large log, and then erases a tenant of it.

python -m benchmarks.maintenance [EVENTS] [ROUNDS]
"""

import asyncio
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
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


def main(events: int = 300_000, rounds: int = 3) -> None:
    with ExitStack() as stack:
        bench = Bench(stack, rounds=rounds, quick=False)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        release.lay_out(folder)
        apart("benchmarks.large_log", "fill", source := str(folder / "source.db"), str(events))
        events = asyncio.run(_export(source, file := folder / "all.jsonl"))
        jobs = {
            "import": ("import", str(file)),
            "import again": ("import", str(file)),
            "erase a tenant": ("erase", "--tenant-id", "tenant0", "--yes", "--no-vacuum"),
        }
        for store in bench.stores:
            waits: defaultdict[tuple[str, Path | None], list[float]] = defaultdict(list)
            for side in (folder, None) * rounds:
                with bench.database(store) as dsn:
                    for job, command in jobs.items():
                        waits[job, side].append(asyncio.run(longest_wait(dsn, release.environment(side), *command)))
            rows = [[job, spread(waits[job, None]), spread(waits[job, folder])] for job in jobs]
            table(f"{store}, {events:,} events: longest wait, s", ["Now", "Last release"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
