"""A tenant that keeps sending the largest things allowed, over HTTP on loopback, as fast as the servers let it.

`python -m tools.noisy_tenant PORT...` needs `TURNLOG_AUTH_SECRET`. Each line of input starts or stops the noise, and it
prints its outcomes so far whenever it is still.
"""

import asyncio
import base64
import contextlib
import json
import os
import random
import re
import secrets
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import jwt

TENANT = "noisy"
BROKEN = 0
"""In place of a status, when no answer came."""

WAIT = "Take your time."
"""The message whose turn its idle subscribers follow. They stay for as long as the model does not answer it."""

_USERS = 4
_SUBSCRIBERS = 90
_MESSAGE_CHARS = 200_000
_ATTACHMENT_BYTES = 5 * 2**20
_BODY_BYTES = 8 * 2**20
_STEPS = 499
_STOCK = 40
_SEARCHES = ("a" * 999 + "b", "b" + "a" * 999, "a" * 7 + "b", "я" * 999 + "b")
_PAUSE_SECONDS = 0.1
"""After a refusal with no `Retry-After`. Without a pause, this would measure a flood, which is for a proxy to stop."""


class Reply(NamedTuple):
    status: int
    body: bytes
    pause: float = _PAUSE_SECONDS


class NoisyTenant:
    """Each of four users has a connection for each kind of request. Four more users hold idle subscriptions."""

    def __init__(self, ports: Sequence[int], secret: str) -> None:
        self.outcomes = Counter[tuple[str, int]]()
        """How often each kind of request got each status."""
        self._ports = ports
        claims = {"tenant": TENANT, "exp": time.time() + 86_400}
        self._tokens = [jwt.encode({**claims, "sub": f"user{n}"}, secret, "HS256") for n in range(2 * _USERS)]
        self._turns: dict[int, dict[str, str]] = {}
        """Each user's latest."""
        self._texts = ("a" * _MESSAGE_CHARS, "я" * _MESSAGE_CHARS)
        han = "".join(map(chr, random.choices(range(0x4E00, 0x9FFF), k=_MESSAGE_CHARS)))
        # Each Han character and pair is a term, and normalising turns U+FDFA into 18 characters.
        self._entries = (han, "\ufdfa" * _MESSAGE_CHARS)
        self._picture = base64.b64encode(random.randbytes(_ATTACHMENT_BYTES - 18))
        self._sizes: dict[str, int] = {}

    async def run(self) -> None:
        """Until cancelled."""
        kinds = self._kinds()
        async with asyncio.TaskGroup() as group:
            for user in range(_USERS):
                for kind in random.sample(kinds, len(kinds)):
                    group.create_task(self._repeat(kind, user))
                group.create_task(self._repeat(self.subscribers, _USERS + user))

    async def stock(self, messages: int) -> None:
        """Store something to search and to read, find the limits, and have the server load what each route needs."""
        for number in range(messages):
            await self.message(number % _USERS)
        for kind in self._kinds():
            await kind(0)
        for path in await self._pages(0):
            await self._request(0, f"GET {path}?limit=1")

    def _kinds(self) -> list[Callable[[int], Awaitable[Reply]]]:
        writes = (self.message, self.memory, self.attachment, self.body, self.strategy)
        return [*writes, self.search, self.history, self.replay]

    async def message(self, user: int) -> Reply:
        reply = await self._request(user, "POST chat", _json({"message": _unique(random.choice(self._texts))}))
        if reply.status == 202 and reply.body:
            self._turns[user] = json.loads(reply.body)
        return reply

    async def memory(self, user: int) -> Reply:
        return await self._request(user, "POST memory", _json({"text": _unique(random.choice(self._entries))}))

    async def attachment(self, user: int) -> Reply:
        start = base64.b64encode(b"\x89PNG\r\n\x1a\n" + secrets.token_bytes(10))  # A repeat would not be stored.
        body = b'{"message": "Look", "attachments": [{"data": "%b%b"}]}' % (start, self._picture)
        return await self._request(user, "POST chat", body)

    async def body(self, user: int) -> Reply:
        """The most JSON arrays, in a field that is ignored."""
        return await self._largest(
            user, "POST chat", lambda size: b'{"message":"Hi","x":[%b0]}' % (b"[]," * (size // 3))
        )

    async def strategy(self, user: int) -> Reply:
        return await self._largest(user, "POST strategies", _plan)

    async def search(self, user: int) -> Reply:
        return await self._request(user, f"GET streams?search={quote(random.choice(_SEARCHES))}")

    async def history(self, user: int) -> Reply:
        """The longest pages of what it has stored."""
        return await self._request(user, f"GET {random.choice(await self._pages(user))}?limit=500")

    async def _pages(self, user: int) -> list[str]:
        return [f"streams/{(await self._latest_turn(user))['strategyId']}/messages", "streams", "memory"]

    async def replay(self, user: int) -> Reply:
        operation_id = (await self._latest_turn(user))["operationId"]
        return await self._request(user, f"GET operations/{operation_id}/subscribe")

    async def subscribers(self, user: int) -> Reply:
        reply = await self._request(user, "POST chat", _json({"message": WAIT}))
        if reply.status != 202 or not reply.body:
            return reply
        line = f"GET operations/{json.loads(reply.body)['operationId']}/subscribe"
        held = []
        async with asyncio.TaskGroup() as group:
            for _ in range(_SUBSCRIBERS):
                held.append(group.create_task(self._request(user, line)))
                await asyncio.sleep(_PAUSE_SECONDS)
        return max(task.result() for task in held)

    async def _largest(self, user: int, line: str, body: Callable[[int], bytes]) -> Reply:
        """Send a body of about the size that was last taken, and smaller ones while a limit refuses it."""
        while True:
            size = self._sizes.setdefault(line, _BODY_BYTES - 2**16)
            reply = await self._request(user, line, body(size))
            if b"limit_exceeded" not in reply.body[:200].lower():
                return reply
            self._sizes[line] = min(self._sizes[line], size * 9 // 10)

    async def _latest_turn(self, user: int) -> dict[str, str]:
        while user not in self._turns:
            await asyncio.sleep(_PAUSE_SECONDS)
        return self._turns[user]

    async def _repeat(self, kind: Callable[[int], Awaitable[Reply]], user: int) -> None:
        while True:
            status, _, pause = await kind(user)
            self.outcomes[kind.__name__, status] += 1
            if not 200 <= status < 300:
                await asyncio.sleep(pause)

    async def _request(self, user: int, line: str, body: bytes = b"") -> Reply:
        verb, path = line.split()
        head = (
            f"{verb} /api/v1/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self._tokens[user]}\r\n"
            f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", random.choice(self._ports))
            try:
                writer.write(head.encode() + body)
                answer = await reader.readuntil(b"\r\n\r\n")
                retry = re.search(rb"(?im)^retry-after: (\d+)", answer)
                return Reply(int(answer.split()[1]), await reader.read(), int(retry[1]) if retry else _PAUSE_SECONDS)
            finally:
                writer.transport.abort()
        except (OSError, EOFError):
            return Reply(BROKEN, b"")


def _plan(size: int) -> bytes:
    """A strategy with the most steps, whose parameters have `size` characters in all."""
    searches = _STEPS // 2 + 1
    steps: list[dict[str, Any]] = [{"searchName": "kinases", "parameters": {"p": "a" * (size // searches)}}] * searches
    while len(steps) > 1:
        steps = [*steps[2:], {"operator": "UNION", "primaryInput": steps[0], "secondaryInput": steps[1]}]
    return _json({"plan": {"root": steps[0]}})


def _unique(text: str) -> str:
    return text[:-8] + str(random.randrange(10**7, 10**8))


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


async def _main(ports: Sequence[int]) -> None:
    noise = NoisyTenant(ports, os.environ["TURNLOG_AUTH_SECRET"])
    await noise.stock(_STOCK)
    while True:
        print(json.dumps({f"{kind} {status}": count for (kind, status), count in noise.outcomes.items()}), flush=True)
        if not await asyncio.to_thread(sys.stdin.readline):
            return
        running = asyncio.create_task(noise.run())
        await asyncio.to_thread(sys.stdin.readline)
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running


if __name__ == "__main__":
    asyncio.run(_main([int(port) for port in sys.argv[1:]]))
