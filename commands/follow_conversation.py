"""Following a whole conversation from any process. It needs only the log, whose order and positions it gives."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, cast

from turnlog.commands.ports.store import EventStore, Interleaved, LostCommitsError, Mark, Passed, Step
from turnlog.commands.runtime.watchers import Watch, Watchers
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import InvalidInputError, NotFoundError, StoreUnavailableError
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Event, Recorded, reference
from turnlog.domain.events.deletion import ConversationDeletedEvent
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.turn import MessageEndEvent, UserMessageEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.owner import Owner, check_name

After = int | Literal["now"] | None

_PAGE = 200
_READS_AT_ONCE = 2
"""However many follow, the store keeps threads for turns. A follower that waits for its read gets more in it."""
_OUTAGE_SECONDS = 60
_OF_THE_CONVERSATION = (
    events.MessageRememberedEvent,
    events.ConversationRenamedEvent,
    events.EntryForgottenEvent,
    events.HistoryClearedEvent,
    ConversationDeletedEvent,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One thing that happened in a conversation, as `follow` gives it."""

    event: Event
    cursor: int
    """Pass it as `after` to go on from here, in any process."""
    timestamp: datetime
    """When it was logged."""
    operation_id: str | None = None
    """The turn that the event is part of, if any."""
    message_id: str | None = None
    """The id of the message that a `MessageRememberedEvent` adds."""
    version: int = 0
    """The number of a turn's event, which an `AttemptSupersededEvent` goes by."""
    tool_call_id: str | None = None
    """The call whose tool emitted the event."""
    repeat: bool = False
    """Its tool or agent ran again after a crash, and emitted it in place of an earlier one that differs."""


class Positioned(NamedTuple):
    position: int
    recorded: Recorded

    @property
    def operation_id(self) -> str | None:
        return None if isinstance(self.recorded.event, _OF_THE_CONVERSATION) else self.recorded.originator_id


@dataclass(slots=True)
class Place:
    """Where a follower stands. It names only what is unfinished there, so it does not grow with the conversation."""

    conversation_id: str
    cursor: int
    last: Mark
    """The newest event that it has passed. While the log has that one, it has all before it."""
    versions: dict[str, int]
    batch_ends: dict[str, int] = field(default_factory=dict)


class ConversationFollower:
    def __init__(self, store: EventStore, watchers: Watchers, host_events: HostEvents) -> None:
        self._store, self._watchers, self._host_events = store, watchers, host_events
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)

    async def follow(self, owner: Owner, stream_id: str, after: After) -> AsyncGenerator[Change, None]:
        async with aclosing(self.pages(await self.place(owner, stream_id, after))) as pages:
            async for page in pages:
                page.reverse()
                while page:  # Emptied as it goes, so that an idle follower holds no event.
                    if not self._host_events.is_internal(page[-1].recorded.event):
                        yield self._change(page[-1])
                    page.pop()

    async def place(self, owner: Owner, stream_id: str, after: After) -> Place:
        """Raises `NotFoundError`, unless the cursor is of a conversation whose deletion is still to be told."""
        store, head = self._store, await self._store.head()
        if after not in (None, "now") and (type(after) is not int or after < 0):
            raise InvalidInputError(f"after is a change's cursor, 0 or 'now', and not {after!r:.40}.")
        position = head if after == "now" else after or 0
        found = await store.find(Conversation.kind, owner, check_name("stream_id", stream_id))
        if found and position > head:
            raise InvalidInputError(f"The cursor {position} is past the log's end. Follow again from the start.")
        passed = (await store.passed([found], position)).get(found) if found and position <= head else None
        if passed:
            return await self._place_within(passed, position)
        if after != "now" and 0 < position <= head and (erased := await self._erased_at(position, owner, found)):
            return Place(erased, position, Mark(erased, 1), {erased: 0})
        if found is None:
            raise NotFoundError(f"No conversation {stream_id!r}.")
        return Place(found, 0, Mark(found, 1), {found: 0})

    async def pages(self, place: Place) -> AsyncGenerator[list[Positioned], None]:
        """What follows the place, until the deletion. Of a turn it gives all but the built-in internal events."""
        watchers, watch = self._watchers, Watch()
        for aggregate_id, version in place.versions.items():
            watchers.add(watch, aggregate_id, version)
        place.versions = watch.versions
        try:
            while True:
                if not watch.moved:
                    await watchers.changed(watch)
                elif (page := await self._next_page(place, watch)) is None:
                    yield [await self._deletion(place.conversation_id)]
                    return
                elif page:
                    yield page
                    del page
        finally:
            for aggregate_id in list(watch.versions):
                watchers.remove(watch, aggregate_id)

    def _change(self, item: Positioned) -> Change:
        recorded, operation_id = item.recorded, item.operation_id
        return Change(
            event=self._host_events.shown(recorded.event),
            cursor=item.position,
            timestamp=recorded.timestamp,
            operation_id=operation_id,
            message_id=recorded.reference if type(recorded.event) is events.MessageRememberedEvent else None,
            version=recorded.originator_version if operation_id else 0,
            tool_call_id=recorded.tool_call_id,
            repeat=recorded.repeat,
        )

    async def _place_within(self, own: Passed, position: int) -> Place:
        store, (conversation_id, version, _) = self._store, own.mark
        then = await store.load(Conversation, conversation_id, version)
        turn_ids, batch_ends = list(then.queue if then else ()), {}
        # A commit has the conversation's event first, so the position may stand between that and those that it names.
        match await store.event_at(reference(conversation_id, version)):
            case events.TurnFinishedEvent(operation_id=operation_id):
                turn_ids.append(operation_id)
            case events.MessagesAddedEvent(batch_id=batch_id, count=count):
                batch_ends[batch_id] = count + 1
        openings = await store.admin.read(lambda rows: rows.read_many(turn_ids, [UserMessageEvent.type]))
        shown = [key for key, [first] in openings.items() if not cast(UserMessageEvent, first.event).detached]
        passed = await store.passed([conversation_id, *shown, *batch_ends], position)
        newest = max(passed.values(), key=lambda it: it.position, default=own)
        versions = dict.fromkeys([conversation_id, *shown, *batch_ends], 0)
        for key, (mark, _, event_type) in passed.items():
            versions[key] = mark.version
            if event_type == MessageEndEvent.type or batch_ends.get(key) == mark.version:
                del versions[key]
                batch_ends.pop(key, None)
        return Place(conversation_id, newest.position, newest.mark, versions, batch_ends)

    async def _erased_at(self, position: int, owner: Owner, current: str | None) -> str | None:
        """The conversation that the cursor is of, if that was erased since. Its stream id may name a new one by now."""
        store = self._store
        at_cursor = await store.page(position - 1, position, limit=1)
        identity = at_cursor[0].identity if at_cursor else None
        if not (identity and identity.tenant_id == owner.tenant_id and (earlier := identity.conversation_id)):
            return None
        opening = await store.event_at(reference(current, 1)) if current else None
        fork = opening.fork if isinstance(opening, events.ConversationOpenedEvent) else None
        is_inherited = fork and earlier in {span.conversation_id for span in fork.shared}
        if is_inherited or not await self._is_erased(earlier):
            return None
        return earlier if (await self._deletion(earlier)).position > position else None

    async def _is_erased(self, conversation_id: str) -> bool:
        return isinstance(await self._store.event_at(reference(conversation_id, 1)), TombstoneEvent)

    async def _deletion(self, conversation_id: str) -> Positioned:
        """An erasure adds one last event to the conversation, which gives every follower the same cursor."""
        mark, position, _ = (await self._store.passed([conversation_id], 2**62))[conversation_id]
        return Positioned(position, Recorded(*mark, ConversationDeletedEvent()))

    async def _next_page(self, place: Place, watch: Watch) -> list[Positioned] | None:
        """None if the conversation has been erased."""
        give_up_at = asyncio.get_running_loop().time() + _OUTAGE_SECONDS
        while True:
            try:
                async with self._reads:
                    steps, has_more = await self._read(place, watch)
                    is_missing = await self._store.missing([place.last])
                    has_tombstone = any(it.recorded and type(it.recorded.event) is TombstoneEvent for it in steps)
                    if (is_missing or has_tombstone) and await self._is_erased(place.conversation_id):
                        return None
            except StoreUnavailableError:
                if self._watchers.closed or asyncio.get_running_loop().time() > give_up_at:
                    raise
                await asyncio.sleep(0.2)
                continue
            if is_missing:
                raise LostCommitsError
            watch.moved |= has_more
            return self._pass(steps, place, watch)

    async def _read(self, place: Place, watch: Watch) -> Interleaved:
        """A page that names a new turn or batch lacks that one's events, so it is read again with them."""
        while True:
            watch.moved, known = False, len(watch.versions)
            page = await self._store.interleaved(dict(watch.versions), _PAGE)
            for event in (step.recorded.event for step in page.steps if step.recorded):
                if type(event) is events.TurnQueuedEvent and not event.detached:
                    self._watch(watch, event.operation_id)
                elif type(event) is events.MessagesAddedEvent:
                    self._watch(watch, event.batch_id)
                    place.batch_ends[event.batch_id] = event.count + 1
            if len(watch.versions) == known:
                return page

    def _watch(self, watch: Watch, aggregate_id: str) -> None:
        if aggregate_id not in watch.versions:
            self._watchers.add(watch, aggregate_id, 0)

    def _pass(self, steps: Sequence[Step], place: Place, watch: Watch) -> list[Positioned]:
        page = []
        for position, key, version, recorded in steps:
            if key not in watch.versions:
                continue
            watch.versions[key] = version
            if recorded is None:
                continue
            place.last, event = Mark.of(recorded), recorded.event
            if isinstance(event, _OF_THE_CONVERSATION) or (key != place.conversation_id and not event.internal):
                page.append(Positioned(position, recorded))
            if type(event) is MessageEndEvent or place.batch_ends.get(key) == version:
                self._watchers.remove(watch, key)
                place.batch_ends.pop(key, None)
        return page
