"""Replaying a turn or a conversation. It reads the log alone: no read model, model or tool, and it writes nothing."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Generator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.repository import Log
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import Event, Identity, Recorded, UnknownEvent
from turnlog.domain.events.conversation import TurnQueuedEvent
from turnlog.domain.text import scrub

_PAGE = 500
_POLL_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
"""For the time that people took: between turns, and to decide an approval."""
_MOST_OWNERS_NAMED = 5


@dataclass(frozen=True, slots=True)
class ReplayedEvent:
    aggregate_id: str
    """The turn's operation id, or the conversation's key in the log."""
    version: int
    at: datetime
    event: Event

    @property
    def type(self) -> str:
        return self.event.name if isinstance(self.event, UnknownEvent) else self.event.type

    def to_dict(self) -> dict[str, Any]:
        data = self.event.payload if isinstance(self.event, UnknownEvent) else self.event.model_dump(mode="json")
        return {"type": self.type, "version": self.version, "at": self.at.isoformat(), "data": data}


@dataclass(frozen=True)
class Replay:
    """Await it for a list of the events, or take them one at a time with `async for`.

    A conversation gives its own events, with each turn's after its `turn_queued`; `until` is then its own version.
    """

    log: Log
    subject: str | None
    """An operation id or a stream id; None for every conversation."""
    tenant_id: str | None = None
    user_id: str | None = None
    until: int | None = None
    speed: float | None = None
    follow: bool = False

    def __post_init__(self) -> None:
        if self.until is not None and self.until < 1:
            raise InvalidInputError(f"Versions start at 1, so a replay can't stop at {self.until}.")
        if self.speed is not None and (math.isnan(self.speed) or self.speed < 0):
            raise InvalidInputError(f"The speed is a multiple of the recorded pace, such as 1 or 10, not {self.speed}.")

    def __await__(self) -> Generator[Any, None, list[ReplayedEvent]]:
        async def collect() -> list[ReplayedEvent]:
            return [event async for event in self]

        return collect().__await__()

    async def __aiter__(self) -> AsyncIterator[ReplayedEvent]:
        due, previous, turn_id = time.monotonic(), None, None
        async for recorded in self._events():
            if self.speed and previous:
                pause = max(recorded.at - previous.at, 0) / 1e6
                if recorded.originator_id != turn_id or previous.event.type == "turn_waiting":
                    pause = min(pause, _LONGEST_PAUSE_SECONDS)
                due += pause / self.speed
                await asyncio.sleep(due - time.monotonic())
            previous = recorded
            if recorded.event.type == "user_message":
                turn_id = recorded.originator_id
            yield ReplayedEvent(recorded.originator_id, recorded.originator_version, recorded.timestamp, recorded.event)

    async def _events(self) -> AsyncIterator[Recorded]:
        for aggregate_id, kind in await self.log.call(self._find, self.log.store):
            async for recorded in self._read(aggregate_id, kind, self.until):
                yield recorded
                if isinstance(recorded.event, TurnQueuedEvent):
                    async for inner in self._read(recorded.event.operation_id, "turn", None):
                        yield inner

    async def _read(self, aggregate_id: str, kind: str, until: int | None) -> AsyncIterator[Recorded]:
        version, until = 0, min(until or 2**62, 2**62)
        while version < until:
            page = await self.log.call(self.log.store.read, aggregate_id, after=version, until=until, limit=_PAGE)
            for recorded in page:
                if recorded.event.type == "tombstone":
                    raise NotFoundError(f"The {kind} {aggregate_id} has been erased.")
                yield recorded
                if recorded.event.type == "message_end":
                    return
                version = recorded.originator_version
            if not page:
                if not (self.follow and kind == "turn" and version):
                    return
                await asyncio.sleep(_POLL_SECONDS)

    def _find(self, store: Store) -> list[tuple[str, str]]:
        if self.subject is None:
            return self._everything(store)
        subject = scrub(self.subject)
        identity = store.identity(subject)
        if identity and self._is_wanted(identity):
            return [(subject, identity.kind)]
        statement = "SELECT aggregate_id, tenant_id, user_id FROM {aggregates} WHERE kind = ? AND lookup_key = ?"
        named = {name: scrub(value) for name in ("tenant_id", "user_id") if (value := getattr(self, name)) is not None}
        with store.reading() as sql:
            found = sql.rows(
                statement + "".join(f" AND {name} = ?" for name in named) + f" LIMIT {_MOST_OWNERS_NAMED}",
                ["conversation", subject, *named.values()],
            )
        if not found:
            raise NotFoundError(f"No turn or conversation {subject!r}.")
        if len(found) > 1:
            owners = ", ".join(f"{tenant_id}/{user_id}" for _, tenant_id, user_id in found)
            raise InvalidInputError(
                f"Several users have a conversation {subject} ({owners}). Name the tenant and user."
            )
        return [(found[0][0], "conversation")]

    def _everything(self, store: Store) -> list[tuple[str, str]]:
        """Each conversation, and each turn that is here without its own, in the order of the log."""
        with store.reading() as sql:
            rows = sql.rows(
                """SELECT a.aggregate_id, a.kind, a.tenant_id, a.user_id FROM {aggregates} a
                JOIN {events} e ON e.originator_id = a.aggregate_id AND e.originator_version = 1
                LEFT JOIN {aggregates} c ON c.aggregate_id = a.conversation_id AND c.user_id <> ''
                WHERE a.user_id <> '' AND (a.kind = 'conversation' OR a.kind = 'turn' AND c.aggregate_id IS NULL)
                ORDER BY e.notification_id"""
            )
        return [row[:2] for row in rows if self._is_wanted(Identity(*row[1:]))]

    def _is_wanted(self, identity: Identity) -> bool:
        return self.tenant_id in (None, identity.tenant_id) and self.user_id in (None, identity.user_id)
