"""Users who chat, approve, resolve, edit, fork and delete at either server, and write down all that they get."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx
import jwt

from tools.chaos.cluster import Cluster
from tools.chaos.journal import Decision, Frame, Journal, Request, Seen, Stream, child_ids

_PATIENCE_SECONDS = 180
_PAUSE_SECONDS = 0.1
_DECISIONS: tuple[Decision, ...] = ("approve", "approve", "approve", "approve", "deny", "deny", "walk away")


@dataclass
class Crowd:
    """What the users of one run share."""

    http: httpx.AsyncClient
    cluster: Cluster
    journal: Journal
    messages: Iterator[str]
    actions: Counter[str] = field(default_factory=Counter)
    """How many edits, forks, deletes and the like were done."""
    authors: dict[str, tuple["User", Seen]] = field(default_factory=dict)
    """Of the turns that have not ended, by operation id."""


class _Unexpected(Exception):
    pass


class User:
    """Does one thing at a time, and repeats a request until it is answered, so it knows what the log must hold."""

    def __init__(self, crowd: Crowd, number: int, chance: random.Random) -> None:
        self._crowd, self._chance = crowd, chance
        self._tenant_id, self._user_id = f"tenant{number % 3}", f"user{number}"
        claims = {"sub": self._user_id, "tenant": self._tenant_id, "exp": time.time() + 86_400}
        self._headers, self._operator = (
            {"Authorization": f"Bearer {jwt.encode(claims | more, crowd.cluster.secret, 'HS256')}"}
            for more in ({}, {"admin": True})
        )
        self._streams: list[Stream] = []

    async def take_a_turn(self) -> None:
        """One message, and perhaps a fork or a delete before it."""
        roll = self._chance.random()
        stream = self._chance.choice(self._streams[-2:]) if self._streams else None
        async with self._patiently():
            if roll < 0.25 or stream is None:
                await self._say(self._open())
            elif roll < 0.31:
                await self._say(await self._fork(stream))
            elif roll < 0.37:
                await self._say(stream, instead_of=self._chance.choice(stream.shown))
                await self._list(stream)
            elif roll < 0.42:
                await self._delete(stream)
                await self._say(self._open())
            else:
                await self._say(stream)

    async def visit(self) -> None:
        """A newcomer's short stay. While a fault holds up the others, they ask for nothing new."""
        async with self._patiently():
            await self._say(stream := self._open())
            await self._list(stream)
            if self._chance.random() < 0.3:
                await self._delete(stream)

    async def cancel_unless_deleted(self, seen: Seen) -> None:
        """From another tab, while the user goes on. So the turn may end, and be deleted, before this arrives."""
        try:
            await asyncio.wait_for(self._cancel(seen), _PATIENCE_SECONDS)
        except (TimeoutError, _Unexpected) as error:
            if not seen.before_delete:
                self._crowd.journal.problems.append(f"{seen.operation_id}: can't be cancelled: {error!r}")

    async def _cancel(self, seen: Seen) -> None:
        seen.cancel_sent = True
        reply = await self._request("cancel", "POST", f"operations/{seen.operation_id}/cancel")
        seen.cancel_confirmed |= reply.json()["cancelled"]

    @asynccontextmanager
    async def _patiently(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                yield
        except (TimeoutError, _Unexpected) as error:
            self._crowd.journal.problems.append(f"{self._user_id} gave up: {str(error) or 'it took too long'}")
            self._streams = []

    def _open(self) -> Stream:
        stream = Stream(self._tenant_id, self._user_id, f"stream{len(self._crowd.journal.streams)}")
        self._crowd.journal.streams.append(stream)
        self._streams.append(stream)
        return stream

    async def _say(self, stream: Stream, instead_of: Seen | None = None) -> None:
        history = stream.shown[: stream.shown.index(instead_of) if instead_of else None]
        seen = Seen(next(self._crowd.messages), history=history, sent_at=time.time())
        self._crowd.journal.seen.append(seen)
        stream.held.append(seen)
        path = f"operations/{instead_of.operation_id}/edit" if instead_of else "chat"
        body = {"message": seen.message, "streamId": stream.id}
        reply = await self._request("edit" if instead_of else "message", "POST", path, body, key=seen.message)
        seen.operation_id, seen.accepted_at = reply.json()["operationId"], time.time()
        stream.shown = [*history, seen]
        self._crowd.actions["edits"] += bool(instead_of)
        self._crowd.authors[seen.operation_id] = self, seen
        cancel_after = self._chance.randint(1, 12) if self._chance.random() < 0.05 else None
        while not seen.status:
            try:
                await self._read(seen, cancel_after)
            except httpx.TransportError:
                await asyncio.sleep(_PAUSE_SECONDS)
        seen.ended_at = time.time()
        del self._crowd.authors[seen.operation_id]

    async def _read(self, seen: Seen, cancel_after: int | None) -> None:
        url = self._url(f"operations/{seen.operation_id}/subscribe?format=typed")
        resume = {"Last-Event-ID": str(seen.frames[-1].version)} if seen.frames else {}
        async with self._crowd.http.stream("GET", url, headers=self._headers | resume) as reply:
            if reply.status_code == 503:
                return await asyncio.sleep(_PAUSE_SECONDS)
            if reply.status_code != 200:
                raise _Unexpected(f"{url} answered {reply.status_code}: {await reply.aread()!r:.300}")
            fields: dict[str, str] = {}
            async for line in reply.aiter_lines():
                if line:
                    name, _, value = line.partition(":")
                    fields[name] = value.strip()
                    continue
                if "id" in fields:
                    body = json.loads(fields["data"])
                    seen.frames.append(Frame(int(fields["id"]), body["event_type"], body["data"]))
                    if body["event_type"] == "ApprovalRequestedEvent":
                        await self._decide(seen, body["data"]["tool_call_id"])
                    if body["event_type"] == "CallPendingEvent" and body["data"]["kind"] == "deferred":
                        await self._resolve(seen, body["data"])
                    if len(seen.frames) == cancel_after:
                        await self._cancel(seen)
                fields = {}
                if not seen.status and self._chance.random() < 0.02:
                    return None  # A refresh.
        return None

    async def _decide(self, seen: Seen, call_id: str) -> None:
        # Sometimes before the turn has parked, and sometimes after.
        await asyncio.sleep(self._chance.uniform(0, 0.4))
        seen.decision, seen.decided_at = self._chance.choice(_DECISIONS), time.time()
        if seen.decision == "walk away":
            await self._cancel(seen)
        else:
            path = f"operations/{seen.operation_id}/approvals/{call_id}"
            await self._request("decision", "POST", path, {"approve": seen.decision == "approve"})

    async def _resolve(self, seen: Seen, call: dict[str, Any]) -> None:
        """As a job that reports twice, with another result the second time."""
        if call["arguments"].get("timeout"):
            return
        await asyncio.sleep(self._chance.uniform(0, 0.4))
        path, seen.result = f"operations/{seen.operation_id}/results/{call['tool_call_id']}", f"For {seen.message}"
        await self._request("result", "POST", path, {"result": seen.result}, as_operator=True)
        again = await self._request("result", "POST", path, {"result": "Again."}, as_operator=True)
        if again.json()["resolved"]:
            self._crowd.journal.problems.append(f"{seen.operation_id}: its call took a second result")

    async def _fork(self, parent: Stream) -> Stream:
        fork = self._open()
        fork.shown = parent.shown[: self._chance.randint(1, len(parent.shown))]
        fork.held = list(fork.shown)
        path = f"operations/{fork.shown[-1].operation_id}/fork"
        await self._request("fork", "POST", path, {"newStreamId": fork.id}, if_done=409)
        self._crowd.actions["forks"] += 1
        await self._list(fork)
        return fork

    async def _delete(self, stream: Stream) -> None:
        events = await asyncio.to_thread(self._crowd.cluster.events_of, [seen.operation_id for seen in stream.held])
        for seen in stream.held:
            seen.before_delete = events.get(seen.operation_id)
            if children := child_ids(seen.before_delete or ()):
                seen.children_before_delete = await asyncio.to_thread(self._crowd.cluster.events_of, children)
        self._streams.remove(stream)
        await self._request("delete", "DELETE", f"streams/{stream.id}", if_done=404)
        stream.deleted = True
        self._crowd.actions["deletes"] += 1

    async def _list(self, stream: Stream) -> None:
        reply = await self._request("listing", "GET", f"streams/{stream.id}/messages?limit=500")
        listed = [item["content"] for item in reply.json()["items"] if item["role"] == "user"]
        if listed != (expected := [seen.message for seen in stream.shown]):
            self._crowd.journal.problems.append(f"{stream.id}: listed {listed}, and not {expected}")

    async def _request(
        self,
        action: str,
        verb: str,
        path: str,
        body: Any = None,
        *,
        key: str = "",
        if_done: int | None = None,
        as_operator: bool = False,
    ) -> httpx.Response:
        """`if_done` is the status of a repeat, when an earlier try was carried out though its answer was lost."""
        caller = self._operator if as_operator else self._headers
        headers, is_repeat = caller | ({"Idempotency-Key": key} if key else {}), False
        while True:
            began, reply = time.time(), None
            with suppress(httpx.TransportError):
                reply = await self._crowd.http.request(verb, self._url(path), json=body, headers=headers)
            self._crowd.journal.requests.append(Request(action, began, time.time(), reply and reply.status_code))
            if reply is not None and reply.status_code != 503:
                if reply.is_success or (is_repeat and reply.status_code == if_done):
                    return reply
                raise _Unexpected(f"{verb} {path} answered {reply.status_code}: {reply.text:.300}")
            is_repeat = True
            await asyncio.sleep(_PAUSE_SECONDS)

    def _url(self, path: str) -> str:
        return f"http://127.0.0.1:{self._chance.choice(self._crowd.cluster.ports)}/api/v1/{path}"
