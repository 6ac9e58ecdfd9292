"""Puts a recorded turn's message and context into a scratch store, ready for a worker."""

from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from turnlog.commands.ports.admin import Rows, StoredRow
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.base import Event, Identity, is_reference
from turnlog.domain.events.conversation import ContextCompactedEvent, MessageRememberedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.state import TRANSCRIPT_TYPES

_CACHE_BYTES = 16 * 2**20


class _Copy(NamedTuple):
    """What a later turn needs of an earlier one."""

    identity: Identity | None
    rows: list[StoredRow]
    attachment_ids: list[str]


class Stager:
    """The turns of a conversation have much the same history, so it keeps the earlier turns that it last read."""

    def __init__(self, source: EventStore) -> None:
        self.source = source
        self._copies: LRUCache[str, _Copy] = LRUCache(_CACHE_BYTES, _size)

    async def stage(self, turn: Turn, scratch: EventStore, repository: Repository, app_name: str) -> None:
        """Every id stays the same, since callbacks may put them in a prompt."""
        then = await self.source.admin.read(lambda rows: _conversation_at_start(rows, turn))
        earlier = await self._earlier([entry for entry in then.entries_before(turn.id) if not is_reference(entry)])
        files, conversation = await self.source.admin.read(lambda rows: _context(rows, turn, then, earlier))

        def write(rows: Rows) -> None:
            rows.append(files, leases=False)
            rows.insert([row for copy in earlier.values() for row in copy.rows])
            rows.add_to_index([(key, copy.identity) for key, copy in earlier.items() if copy.identity])

        await scratch.admin.write(write)
        opening = turn.opening.model_copy(update={"app": app_name})
        await repository.save(conversation, Turn.begin(turn.id, opening, turn.server_context))

    async def _earlier(self, turn_ids: list[str]) -> dict[str, _Copy]:
        found = {key: self._copies[key] for key in turn_ids if key in self._copies}
        if missing := [key for key in turn_ids if key not in found]:
            for key, copy in (await self.source.admin.read(lambda rows: _copies(rows, missing))).items():
                found[key] = copy
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._copies[key] = copy
        return {key: found[key] for key in turn_ids if key in found}


def _size(copy: _Copy) -> int:
    return sum(len(row.state) + 300 for row in copy.rows)


def _copies(source: Rows, turn_ids: list[str]) -> dict[str, _Copy]:
    return {
        key: _Copy(events[0].event.identity(key), [*map(source.encode, events)], _attachment_ids(events[0].event))
        for key, events in source.read_many(turn_ids, TRANSCRIPT_TYPES).items()
    }


def _context(
    source: Rows, turn: Turn, then: Conversation, earlier: dict[str, _Copy]
) -> tuple[list[StoredRow], Conversation]:
    """The attachments, and a conversation in which this turn comes next."""
    opening, entries = turn.opening, then.entries_before(turn.id)
    conversation = Conversation.open(then.id, opening.owner, opening.stream_id, site_id=then.site_id)
    if (
        then.summary
        and not opening.parent_id
        and isinstance(summary := _event_at(source, then.summary), ContextCompactedEvent)
    ):
        conversation.compact(summary.summary, None)
    for entry in entries:
        if entry in earlier:
            conversation.enqueue(entry)
            conversation.finish(entry)
        elif is_reference(entry) and isinstance(message := _event_at(source, entry), MessageRememberedEvent):
            conversation.emit(message)
    # What a conversation knows of its model comes from a finished turn, which need not be in its history.
    conversation.enqueue("earlier", detached=True)
    conversation.finish("earlier", model=then.model, model_origin=then.model_origin, context_limit=then.context_limit)
    conversation.enqueue(turn.id, detached=opening.detached)
    ids = {*_attachment_ids(opening), *(key for copy in earlier.values() for key in copy.attachment_ids)}
    return [row for attachment_id in sorted(ids) for row in source.stored(attachment_id, 1, 1)], conversation


def _conversation_at_start(source: Rows, turn: Turn) -> Conversation:
    """As it stood when the turn came to the head of its queue."""
    conversation = Conversation(turn.opening.conversation_id)
    for recorded in source.history(conversation.id):
        conversation.apply(recorded)
        if conversation.is_current(turn.id):
            return conversation
    raise NotFoundError(f"The conversation of turn {turn.id} is erased or missing, and with it the context.")


def _attachment_ids(opening: Event) -> list[str]:
    return [part.attachment_id for part in opening.attachments] if isinstance(opening, UserMessageEvent) else []


def _event_at(source: Rows, reference: str) -> Event:
    if event := source.event_at(reference):
        return event
    raise NotFoundError(f"The turn's context needs the event {reference}, which is missing.")
