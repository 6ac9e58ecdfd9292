"""Replaying a turn or a conversation. It reads the log alone: no read model, model or tool, and it writes nothing."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Generator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Self, cast

from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.records import records_in
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import Event, Logged, Recorded, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.conversation import MessagesAddedEvent, TurnQueuedEvent
from turnlog.domain.events.host import is_host_type, stored_type
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.text import scrub

_PAGE = 500
_POLL_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
"""For the time that people took: between turns, and to decide an approval."""
_MOST_OWNERS_NAMED = 5


@dataclass(frozen=True, slots=True)
class ReplayedEvent:
    aggregate_id: str
    """The turn's operation id, or the key in the log of the conversation or the record."""
    version: int
    at: datetime
    event: Event
    type: str
    """The name under which it is stored, also where this process lacks its class."""
    tool_call_id: str | None = None
    """The call whose tool emitted it."""
    repeat: bool = False
    """It was emitted after a crash, in place of an earlier one that differs."""

    @classmethod
    def of(cls, recorded: Recorded, host_events: HostEvents) -> Self:
        event = recorded.event
        name = event.name if isinstance(event, UnknownEvent) else stored_type(event)
        where = recorded.originator_id, recorded.originator_version, recorded.timestamp
        return cls(*where, host_events.shown(event), name, recorded.tool_call_id, recorded.repeat)

    @property
    def data(self) -> Any:
        """Its fields, as JSON values."""
        event = self.event
        stands_in = event.type != self.type and isinstance(event, UnknownEvent | ExtensionEvent)
        return cast(UnknownEvent, event).payload if stands_in else event.model_dump(mode="json")

    def to_dict(self) -> dict[str, Any]:
        call = {name: value for name in ("tool_call_id", "repeat") if (value := getattr(self, name))}
        return {"type": self.type, "version": self.version, "at": self.at.isoformat(), "data": self.data, **call}


@dataclass(frozen=True)
class Replay:
    """Await it for a list of the events, or take them one at a time with `async for`.

    A conversation gives its own events, with each turn's after its `turn_queued`; `until` is then its own version.
    What was recorded about a turn follows that turn, and what was recorded about the conversation comes at its time.
    """

    store: EventStore
    subject: str | None
    """An operation id or a stream id; None for every conversation."""
    tenant_id: str | None = None
    user_id: str | None = None
    until: int | None = None
    speed: float | None = None
    follow: bool = False
    host_events: HostEvents = field(default_factory=HostEvents)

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
            yield ReplayedEvent.of(recorded, self.host_events)

    async def _events(self) -> AsyncIterator[Recorded]:
        for aggregate_id, kind in await self.store.admin.read(self._find):
            about: defaultdict[str | None, deque[Recorded]] = defaultdict(deque)
            for record in await self.store.admin.read(partial(_records, aggregate_id, kind)):
                about[record.about].append(record)
            timed = about[None]
            async for recorded in self._read(aggregate_id, kind, self.until):
                while timed and timed[0].at < recorded.at:
                    yield timed.popleft()
                yield recorded
                if isinstance(recorded.event, TurnQueuedEvent):
                    async for inner in self._read(recorded.event.operation_id, "turn", None):
                        yield inner
                    for record in about[recorded.event.operation_id]:
                        yield record
                elif isinstance(recorded.event, MessagesAddedEvent):
                    async for inner in self._read(recorded.event.batch_id, "batch", None):
                        yield inner
            for record in (*timed, *about[aggregate_id]) if self.until is None else ():
                yield record

    async def _read(self, aggregate_id: str, kind: str, until: int | None) -> AsyncIterator[Recorded]:
        version, until = 0, min(until or 2**62, 2**62)
        while version < until:
            page = await self.store.read(aggregate_id, after=version, until=until, limit=_PAGE)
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

    def _find(self, rows: Rows) -> list[tuple[str, str]]:
        subject, tenant_id, user_id = scrub((self.subject, self.tenant_id, self.user_id))
        if subject is None:
            # Each conversation, and each turn that is here without its own.
            found = rows.live([*rows.select(tenant_id, user_id, "conversation"), *rows.orphans(tenant_id, user_id)])
            return [(key, found[key].identity.kind) for key in sorted(found, key=lambda key: found[key].began)]
        named = rows.aggregates([subject]).get(subject)
        if named and named.identity.matches(tenant_id, user_id):
            return [(subject, named.identity.kind)]
        found = rows.live(rows.select(tenant_id, user_id, "conversation", subject)[:_MOST_OWNERS_NAMED])
        if not found:
            raise NotFoundError(f"No turn or conversation {subject!r}.")
        if len(found) > 1:
            owners = ", ".join("/".join(row.identity.owner) for row in found.values())
            raise InvalidInputError(
                f"Several users have a conversation {subject} ({owners}). Name the tenant and user."
            )
        return [(key, "conversation") for key in found]


def _records(aggregate_id: str, kind: str, rows: Rows) -> list[Recorded]:
    """What was recorded about a turn, or about a conversation and its turns."""
    conversation_id = rows.aggregates([aggregate_id])[aggregate_id].identity.conversation_id
    records = records_in(rows, [conversation_id]) if conversation_id and kind in ("turn", "conversation") else {}
    own = (key for key, turn_id in records.items() if kind == "conversation" or turn_id == aggregate_id)
    return [recorded for key in own for recorded in rows.history(key, after=1)]


async def whole_log(
    store: EventStore, after: int, types: Collection[str] | None = None
) -> AsyncGenerator[Logged, None]:
    """From a position to where the log ends now."""
    if not isinstance(after, int) or not 0 <= after < 2**62:
        raise InvalidInputError(f"after is the position of the last event seen, or 0, and not {after!r}.")
    check_types(types)
    head = await store.head()
    while page := await store.page(after, head, limit=2 * _PAGE, types=types):
        for logged in page:
            yield logged
        after = page[-1].position


def check_types(types: Collection[str] | None) -> None:
    if isinstance(types, str):
        raise InvalidInputError(f"types is a set of names, such as {{{types!r}}}.")
    if unknown := [name for name in types or () if not (name in EVENT_CLASSES or is_host_type(str(name)))]:
        raise InvalidInputError(f"No event has the type {unknown[0]!r}. Your own types have a dot.")
