"""An event store in a list, whose commits a test can hold up or fail."""

import asyncio

from turnlog.commands.ports.store import Mark, Tail
from turnlog.domain.errors import StoreFullError, VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import MessageStartEvent, TextDeltaEvent, UserMessageEvent


class FakeStore:
    def __init__(self):
        self.log, self.commits, self.reads, self.looks = [], [], [], []
        self.faults = []
        """Each is raised by one append, before it stores anything."""
        self.lost_replies = []
        """Each is raised by one append, after it has stored its events."""
        self.no_room_for = set()
        """A commit that has one of these aggregates finds the disk full."""
        self.read_faults = []
        self.tries = 0
        self.open, self.open_for_large = asyncio.Event(), asyncio.Event()
        self.open.set()
        self.open_for_large.set()

    def put(self, *events):
        """As another process would: no listener here is told."""
        self.log += events

    def events_of(self, aggregate_id):
        return [item for item in self.log if item.originator_id == aggregate_id]

    async def append(self, events):
        self.tries += 1
        await self.open.wait()
        self._store(events)

    async def append_large(self, events):
        self.tries += 1
        await self.open_for_large.wait()
        self._store(events)

    def _store(self, events):
        if self.faults:
            raise self.faults.pop(0)
        if any(item.originator_id in self.no_room_for for item in events):
            raise StoreFullError("Full.")
        taken = {item.reference for item in self.log}
        if stale := frozenset(item.originator_id for item in events if item.reference in taken):
            raise VersionConflictError(stale)
        self.log += events
        self.commits.append(list(events))
        if self.lost_replies:
            raise self.lost_replies.pop(0)

    async def holds(self, events):
        return events[-1] in self.log

    async def read(self, aggregate_id, *, after=0, until=None, limit=None):
        self.reads.append(after)
        await asyncio.sleep(0)
        if self.read_faults:
            raise self.read_faults.pop(0)
        return self.events_of(aggregate_id)[after:until][:limit]

    async def missing(self, marks):
        return set(marks) - {Mark.of(item) for item in self.log}

    async def tails(self, marks, limit):
        self.looks.append({mark.aggregate_id for mark in marks})
        return {mark.aggregate_id: self._tail(mark, limit) for mark in marks}

    def _tail(self, mark, limit):
        events = self.events_of(mark.aggregate_id)
        if not events or len(events) < mark.version:
            return Tail(Mark(mark.aggregate_id, 0))
        return Tail(Mark.of(events[-1]), events[-1].event.type, events[mark.version :][-limit:])

    async def head(self):
        return len(self.log)

    async def changes(self, after):
        return len(self.log), {item.originator_id: item.originator_version for item in self.log[after:]}


def opened(name):
    asked = UserMessageEvent(text="Hi", tenant_id="t", user_id="ada")
    return [Recorded(name, 1, 1, asked), Recorded(name, 2, 1, MessageStartEvent())]


def delta(name, version, text="x"):
    return Recorded(name, version, 1, TextDeltaEvent(text=text))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)
