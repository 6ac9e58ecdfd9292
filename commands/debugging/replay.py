"""Replaying a turn or a conversation. It reads the log alone: no read model, model or tool, and it writes nothing."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Generator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Any, Self, cast

from turnlog.commands.debugging.resolvers import Resolvers
from turnlog.commands.debugging.turn_tree import Placed, TurnTree
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.records import records_in
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import Event, Logged, Recorded, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.conversation import MessagesAddedEvent, TurnQueuedEvent
from turnlog.domain.events.host import is_host_type, stored_type
from turnlog.domain.events.turn import ExtensionEvent, UserMessageEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.text import scrub

_PAGE = 500
_POLL_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
"""For the time that people took: between turns, and to decide or resolve a call."""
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
    depth: int = 0
    """1 in a child of a replayed turn, 2 in a child of that one, and so on."""
    resolved_by: str | None = None
    """On the `tool_call_end` of a deferred call or a client's: who gave the result, or `turnlog` if nobody did."""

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
        more = {name: value for name in ("tool_call_id", "repeat", "resolved_by") if (value := getattr(self, name))}
        if self.depth:
            more |= {"depth": self.depth, "operation_id": self.aggregate_id}
        return {"type": self.type, "version": self.version, "at": self.at.isoformat(), "data": self.data, **more}


@dataclass(frozen=True)
class Replay:
    """Await it for a list of the events, or take them one at a time with `async for`.

    A conversation gives its own events, with each turn's after its `turn_queued`; `until` is then its own version.
    What was recorded about a turn follows that turn, and what was recorded about the conversation comes at its time.
    A child's events follow the `call_pending` that started it, and the parent's copies of them are left out.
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
        due, previous, turn_ids = time.monotonic(), None, set[str]()
        async for recorded, depth, resolved_by in self._events():
            if self.speed:
                due += _pause(previous, recorded, in_turn=recorded.originator_id in turn_ids) / self.speed
                await asyncio.sleep(due - time.monotonic())
                previous = recorded
                if recorded.event.type == "user_message":
                    turn_ids.add(recorded.originator_id)
            item = ReplayedEvent.of(recorded, self.host_events)
            yield replace(item, depth=depth, resolved_by=resolved_by) if depth or resolved_by else item

    async def _events(self) -> AsyncIterator[Placed]:
        for aggregate_id, kind in await self.store.admin.read(self._find):
            resolvers = cache(partial(Resolvers, self.store))
            tree_of = partial(TurnTree, self.store, lambda key, until: self._read(key, "turn", until), resolvers)
            if kind == "turn":
                events = self._turn(aggregate_id, tree_of(aggregate_id, self.until))
            else:
                events = self._other(aggregate_id, kind, tree_of)
            async for placed in events:
                yield placed

    async def _turn(self, operation_id: str, tree: TurnTree) -> AsyncIterator[Placed]:
        async for placed in tree:
            yield placed
        if self.until is None:
            for record in await self.store.admin.read(partial(_records, operation_id, {operation_id, *tree.children})):
                yield Placed(record)

    async def _other(
        self, aggregate_id: str, kind: str, tree_of: Callable[[str, None], TurnTree]
    ) -> AsyncIterator[Placed]:
        about: defaultdict[str | None, deque[Recorded]] = defaultdict(deque)
        if kind == "conversation":
            for record in await self.store.admin.read(partial(_records, aggregate_id, None)):
                about[record.about].append(record)
        timed = about[None]
        async for recorded in self._read(aggregate_id, kind, self.until):
            while timed and timed[0].at < recorded.at:
                yield Placed(timed.popleft())
            yield Placed(recorded)
            if isinstance(event := recorded.event, TurnQueuedEvent):
                if event.parent_id is None:
                    async for placed in tree_of(event.operation_id, None):
                        yield placed
                for record in about[event.operation_id]:
                    yield Placed(record)
            elif isinstance(event, MessagesAddedEvent):
                async for inner in self._read(event.batch_id, "batch", None):
                    yield Placed(inner)
        for record in (*timed, *about[aggregate_id]) if self.until is None else ():
            yield Placed(record)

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
            found = rows.live([*rows.select(tenant_id, user_id, "conversation"), *_orphans(rows, tenant_id, user_id)])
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


def _pause(previous: Recorded | None, recorded: Recorded, *, in_turn: bool) -> float:
    if previous is None or previous.event.type == "turn_suspended":  # Its children have just played that time.
        return 0
    pause = max(recorded.at - previous.at, 0) / 1e6
    is_at_work = in_turn and previous.originator_id == recorded.originator_id and previous.event.type != "turn_waiting"
    return pause if is_at_work else min(pause, _LONGEST_PAUSE_SECONDS)


def _orphans(rows: Rows, tenant_id: str | None, user_id: str | None) -> list[str]:
    """Without the children that come under one of the others."""
    found = set(orphans := rows.orphans(tenant_id, user_id))
    openings = rows.readable(found, [UserMessageEvent.type])
    nested = {it.originator_id for it in openings if getattr(it.event, "parent_id", None) in found}
    return [key for key in orphans if key not in nested]


def _records(aggregate_id: str, turn_ids: Collection[str] | None, rows: Rows) -> list[Recorded]:
    """What was recorded about these turns of its conversation, or with None, about it and all its turns."""
    conversation_id = rows.aggregates([aggregate_id])[aggregate_id].identity.conversation_id
    records = records_in(rows, [conversation_id]) if conversation_id else {}
    own = (key for key, turn_id in records.items() if turn_ids is None or turn_id in turn_ids)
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
