"""Users who send messages over HTTP, to either server, and write down every frame that they get."""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass, field

import httpx
import jwt

_PATIENCE_SECONDS = 180


@dataclass
class Seen:
    tenant_id: str
    message: str
    operation_id: str | None = None
    frames: list = field(default_factory=list)
    """Each is `(id, event class, data)`."""
    cancelled: bool = False
    """A cancel was sent, which may have come too late."""

    @property
    def ended(self):
        return bool(self.frames) and self.frames[-1][1] == "MessageEndEvent"


class User:
    def __init__(self, http, cluster, number, chance):
        self.http, self.ports, self.chance = http, cluster.ports, chance
        self.tenant_id = f"tenant{number % 3}"
        claims = {"sub": f"user{number}", "tenant": self.tenant_id, "exp": time.time() + 86_400}
        self.headers = {"Authorization": f"Bearer {jwt.encode(claims, cluster.secret, 'HS256')}"}
        self.stream_id = "first"

    async def chat(self, message):
        seen = Seen(self.tenant_id, message)
        if self.chance.random() < 0.3:
            self.stream_id = message
        cancel_after = self.chance.randint(1, 12) if self.chance.random() < 0.05 else None
        with contextlib.suppress(TimeoutError):  # The checker reports a turn that never ended.
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not seen.ended:
                    try:
                        await (self._read(seen, cancel_after) if seen.operation_id else self._send(seen))
                    except httpx.TransportError:
                        await asyncio.sleep(0.1)
                    except httpx.HTTPStatusError as error:
                        if error.response.status_code != 503:
                            raise
                        await asyncio.sleep(0.1)
        return seen

    def _url(self, path):
        return f"http://127.0.0.1:{self.chance.choice(self.ports)}/api/v1/{path}"

    async def _send(self, seen):
        body = {"message": seen.message, "strategyId": self.stream_id}
        headers = {**self.headers, "Idempotency-Key": seen.message}
        reply = await self.http.post(self._url("chat"), json=body, headers=headers)
        seen.operation_id = reply.raise_for_status().json()["operationId"]

    async def _read(self, seen, cancel_after):
        url = self._url(f"operations/{seen.operation_id}/subscribe?format=typed")
        resume = {"Last-Event-ID": str(seen.frames[-1][0])} if seen.frames else {}
        async with self.http.stream("GET", url, headers={**self.headers, **resume}) as reply:
            frame = {}
            async for line in reply.raise_for_status().aiter_lines():
                if line:
                    name, _, value = line.partition(":")
                    frame[name] = value.strip()
                    continue
                if "id" in frame:
                    body = json.loads(frame["data"])
                    seen.frames.append((int(frame["id"]), body["event_type"], body["data"]))
                frame = {}
                if len(seen.frames) == cancel_after and not seen.cancelled:
                    seen.cancelled = True
                    await self.http.post(self._url(f"operations/{seen.operation_id}/cancel"), headers=self.headers)
                if not seen.ended and self.chance.random() < 0.02:
                    return  # A refresh.
