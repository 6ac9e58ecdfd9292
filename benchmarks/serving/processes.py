"""Starts a server in a process of its own, and runs turns through it."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import psutil

from benchmarks.service import NO_QUOTAS, Service
from benchmarks.workload import Turn
from tools.servers import accepts, free_port, wait_until

OURS = ("serve", "mounted")
_SERVERS = "benchmarks.serving.servers"
_UVICORN = ("uvicorn", "--log-level", "warning", "--loop", "uvloop")


@dataclass(frozen=True)
class Server:
    name: str
    service: Service

    def cpu_seconds(self) -> float:
        """Of all its threads."""
        times = psutil.Process(self.service.pid).cpu_times()
        return float(times.user + times.system)

    async def run(self, turn: Turn) -> None:
        if self.name in OURS:
            path = f"/api/v1/operations/{await self.service.start(turn.message)}/subscribe"
            reader, writer = await self.service.request("GET", path)
        else:
            reader, writer = await self.service.request("POST", "/chat", json.dumps({"message": turn.message}))
        with closing(writer):
            async for line in reader:
                if line.startswith(b"data:") and (text := json.loads(line[5:]).get("delta")):
                    turn.saw(text)
        turn.check()


def _command(name: str, port: str) -> tuple[str, ...]:
    if name == "serve":
        return "turnlog", "serve", "--app", f"{_SERVERS}.turnlog:app", "--port", port
    if name == "mounted":
        return *_UVICORN, "--factory", f"{_SERVERS}.turnlog:mounted", "--port", port
    if name == "sockets":
        return f"{_SERVERS}.sockets", port
    return *_UVICORN, f"{_SERVERS}.{name}:server", "--port", port


@asynccontextmanager
async def started(name: str, api: str, dsn: str, variables: Mapping[str, str]) -> AsyncIterator[Server]:
    """Warm, since an SDK imports much of itself at its first call."""
    port, secret = free_port(), secrets.token_hex(32)
    own = {"BENCH_API": api, "BENCH_DSN": dsn, "TURNLOG_AUTH_SECRET": secret, "TURNLOG_LOG_LEVEL": "warning"}
    line = [sys.executable, "-m", *_command(name, str(port))]
    with subprocess.Popen(line, env={**os.environ, **NO_QUOTAS, **own, **variables}, stdout=sys.stderr) as process:
        try:
            await asyncio.to_thread(wait_until, lambda: accepts(port), 120, f"the {name} server")
            server = Server(name, Service(process.pid, port, secret))
            await asyncio.gather(*(server.run(Turn.fresh()) for _ in range(3)))
            yield server
        finally:
            process.kill()
