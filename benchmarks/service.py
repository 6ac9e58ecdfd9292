"""turnlog's own processes, and a client so bare that it leaves them the CPU."""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

import jwt

from tools.servers import accepts, free_port, wait_until

NO_QUOTAS = {"TURNLOG_TURNS_PER_MINUTE": "0", "TURNLOG_MAX_SUBSCRIPTIONS": "0"}
"""For a trial in which one user stands for many."""


@dataclass(frozen=True)
class Service:
    pid: int
    port: int
    secret: str
    tenant: str = "default"
    user: str = "u"

    @cached_property
    def token(self) -> str:
        return jwt.encode({"sub": self.user, "tenant": self.tenant, "exp": time.time() + 3_600}, self.secret, "HS256")

    async def start(self, message: str, stream_id: str | None = None) -> str:
        reader, writer = await self.request(
            "POST", "/api/v1/chat", json.dumps({"message": message, "streamId": stream_id})
        )
        reply = json.loads(await reader.read())
        writer.close()
        return str(reply["operationId"])

    async def subscribe(self, operation_id: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await self.request("GET", f"/api/v1/operations/{operation_id}/subscribe?format=typed")

    async def follow(self, stream_id: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await self.request("GET", f"/api/v1/streams/{stream_id}/follow?format=typed")

    async def request(self, verb: str, path: str, body: str = "") -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(
            f"{verb} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self.token}\r\n"
            f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 20"):
            raise RuntimeError(f"{verb} {path} failed: {head + await reader.read()!r}")
        return reader, writer


@asynccontextmanager
async def running(command: str, dsn: str, *arguments: str, app: str = "app", **variables: str) -> AsyncIterator[int]:
    line = [sys.executable, "-m", "turnlog", command, "--app", f"benchmarks.served:{app}", "--dsn", dsn, *arguments]
    with subprocess.Popen(line, env=os.environ | variables, stdout=sys.stderr) as process:
        try:
            yield process.pid
        finally:
            process.kill()


@asynccontextmanager
async def serving(dsn: str, *arguments: str, **variables: str) -> AsyncIterator[Service]:
    port, secret = free_port(), secrets.token_hex(32)
    variables |= {"TURNLOG_AUTH_SECRET": secret}
    async with running("serve", dsn, "--port", str(port), *arguments, **variables) as pid:
        await asyncio.to_thread(wait_until, lambda: accepts(port), 60, "the server")
        yield Service(pid, port, secret)
