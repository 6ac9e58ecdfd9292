"""Recording an event outside a turn: one of the host's own, or a rating."""

from dataclasses import dataclass, replace
from hashlib import sha256
from typing import cast, get_args

from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, LimitError, NotFoundError, VersionConflictError
from turnlog.domain.events.base import Event, Logged
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.record import Rating, RecordOpenedEvent, TurnRatedEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.owner import Owner, check_name
from turnlog.domain.record import Record
from turnlog.domain.text import scrub_model
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.wording import a_type

LONGEST_COMMENT = 10_000


@dataclass(frozen=True)
class Recorder:
    store: EventStore
    repository: Repository
    host_events: HostEvents

    async def record(
        self, owner: Owner, event: Event, stream_id: str | None, operation_id: str | None, key: str | None
    ) -> Logged:
        if not isinstance(event, Event):
            raise InvalidInputError(f"record takes an event, not {a_type(event)}.")
        if (stored := self.host_events.stored(event)) is None:
            raise InvalidInputError(f"{type(event).__name__} is not among the application's events=.")
        if stream_id is not None and operation_id is not None:
            raise InvalidInputError("Give a stream_id or an operation_id, not both. A turn implies its conversation.")
        return await self._record(owner, stored, stream_id, operation_id, key)

    async def rate(
        self, owner: Owner, operation_id: str, rating: Rating | None, comment: str | None, key: str | None
    ) -> Logged:
        if rating not in (None, *get_args(Rating)):
            raise InvalidInputError(f"A rating is up or down, or None to withdraw it, and not {rating!r:.40}.")
        if not isinstance(comment, str | None):
            raise InvalidInputError(f"A comment is a string, not {type(comment).__name__}.")
        if len(comment or "") > LONGEST_COMMENT:
            raise LimitError(f"A comment has at most {LONGEST_COMMENT:,} characters.")
        event = TurnRatedEvent(operation_id=check_name("operation_id", operation_id), rating=rating, comment=comment)
        if key is not None:  # Apart from the keys of records, which a client could otherwise use up.
            key = f"rating:{sha256(check_name('idempotency_key', key).encode()).hexdigest()}"
        return await self._record(owner, scrub_model(event), None, operation_id, key)

    async def _record(
        self, owner: Owner, event: Event, stream_id: str | None, operation_id: str | None, key: str | None
    ) -> Logged:
        for name, value in (("stream_id", stream_id), ("operation_id", operation_id), ("idempotency_key", key)):
            if value is not None:
                check_name(name, value)

        async def save(opening: RecordOpenedEvent) -> Logged:
            if not (record_id := key and await self.store.find(Record.kind, owner, key)):
                record_id = new_id("rec", 12)
                await self.repository.save(Record.of(record_id, opening, event))
            logged = await self.store.admin.read(lambda rows: _logged(rows, record_id))
            if type(logged.event) is TombstoneEvent:  # It was erased just now, and so may be what it was about.
                raise VersionConflictError
            if (logged.event, logged.identity, logged.about) != (event, opening.identity(record_id), operation_id):
                advice = "The key has recorded another event, which stands. This one was not recorded."
                get_logger().warning("idempotency_key_reused", reference=logged.reference, advice=advice)
            return replace(logged, event=self.host_events.shown(logged.event))

        return await self.repository.execute(lambda: self._opening(owner, stream_id, operation_id, key), save)

    async def _opening(
        self, owner: Owner, stream_id: str | None, operation_id: str | None, key: str | None
    ) -> RecordOpenedEvent:
        conversation_id = None
        if operation_id is not None:
            turn = await self.store.identity(operation_id)
            if turn is None or (turn.kind, turn.owner) != (Turn.kind, owner):
                raise NotFoundError(f"No turn {operation_id!r}.")
            conversation_id = turn.conversation_id
        elif stream_id is not None:
            conversation_id = await self.store.find(Conversation.kind, owner, stream_id)
            if conversation_id is None:
                raise NotFoundError(f"No conversation {stream_id!r}.")
        names = {"conversation_id": conversation_id, "operation_id": operation_id, "idempotency_key": key}
        return RecordOpenedEvent(**owner._asdict(), **names)


def _logged(rows: Rows, record_id: str) -> Logged:
    position = cast(int, rows.position(record_id, 2))
    return rows.page(position - 1, position, limit=1)[0]
