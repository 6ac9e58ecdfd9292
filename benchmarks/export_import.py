"""Import, export and erase a large log with the command line, and give each command's time and peak memory.

python -m benchmarks.export_import --events 1000000 [--dsn postgresql://...]

The log is copies of one real conversation, for 200 users of 10 tenants. It is imported as a tenth and then as the
whole, so that the peaks can be compared. The database must be empty.
"""

import argparse
import asyncio
import filecmp
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from turnlog import Turnlog
from turnlog.testing import ScriptedModel

_ID = re.compile(rb"\b(cv|op)_[0-9a-f]{8}")


async def one_conversation() -> list[bytes]:
    async def script(request: Any) -> AsyncIterator[str]:
        for number in range(30):
            yield f"word{number} "
            await asyncio.sleep(0.002)

    async with Turnlog(":memory:", model=ScriptedModel(script), commit_window_ms=0) as app:
        for number in range(5):
            await app.as_user("TENANT", "USER").ask(f"Question {number} ".ljust(100, "?"), "STREAM")
        await app.export(to=(file := io.BytesIO()))
    return file.getvalue().splitlines(keepends=True)


def write_copies(path: Path, lines: list[bytes], copies: int) -> int:
    header, *events, _ = lines
    template = b"".join(events)
    with path.open("wb") as file:
        file.write(header)
        for number in range(copies):
            text = _ID.sub(b"\\g<0>%08x" % number, template).replace(b"STREAM", b"s%d" % number)
            file.write(text.replace(b"TENANT", b"t%d" % (number % 10)).replace(b"USER", b"u%d" % (number % 200)))
        file.write(b'{"end":true,"events":%d}\n' % (copies * len(events)))
    return copies * len(events)


def measure(dsn: str, *arguments: str | Path) -> dict[str, float]:
    began = time.perf_counter()
    command = [sys.executable, "-P", "-m", "turnlog", *map(str, arguments), "--dsn", dsn]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, used = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"turnlog {arguments[0]} failed.")
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds = {"seconds": time.perf_counter() - began, "cpu_seconds": used.ru_utime + used.ru_stime}
    return {name: round(value, 1) for name, value in {**seconds, "peak_mb": peak}.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--dsn")
    options = parser.parse_args()
    lines = asyncio.run(one_conversation())
    with tempfile.TemporaryDirectory() as folder:
        dsn, source, copy = options.dsn or f"{folder}/chat.db", Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        for size in (options.events // 10, options.events):
            events = write_copies(source, lines, max(size // (len(lines) - 2), 1))
            figures = {"import": measure(dsn, "import", source), "export": measure(dsn, "export", "-o", copy)}
            if not filecmp.cmp(source, copy, shallow=False):
                raise SystemExit("The export differs from what was imported.")
            figures["export a tenant"] = measure(dsn, "export", "--tenant-id", "t0", "-o", copy)
            print(json.dumps({"events": events, "file_mb": round(source.stat().st_size / 2**20), **figures}))
        user = measure(dsn, "erase", "--tenant-id", "t1", "--user-id", "u1", "--yes")
        print(json.dumps({"erase a user": user, "erase a tenant": measure(dsn, "erase", "--tenant-id", "t0", "--yes")}))


if __name__ == "__main__":
    main()
