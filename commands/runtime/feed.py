"""What this process knows of one turn's newest events, and who waits for more."""

import asyncio
from collections import deque
from itertools import islice

from turnlog.commands.ports.store import Mark, Tail
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Recorded

RECENT = 32
_ENDS = ("message_end", "tombstone")


class Feed:
    """Only a cache. It starts afresh from an event that does not follow its last, unless that is the turn's first."""

    __slots__ = ("ended", "error", "holders", "local", "newest", "opening", "reads", "recent", "waiters")

    def __init__(self, operation_id: str) -> None:
        self.opening: Recorded | None = None
        self.newest = Mark(operation_id, 0)
        self.ended = False
        self.recent: deque[Recorded] = deque(maxlen=RECENT)
        """Each follows the one before, up to `newest`."""
        self.waiters: set[asyncio.Future[None]] = set()
        self.reads: dict[tuple[Mark, Mark], asyncio.Task[list[Recorded]]] = {}
        self.holders = 0
        self.local = False
        """This process runs the turn."""
        self.error: TurnlogError | None = None

    def after(self, cursor: Mark) -> list[Recorded] | None:
        """The events that follow the cursor, or None if only the log can tell."""
        behind = self.newest.version - cursor.version
        if not self.newest.version or behind > len(self.recent):
            return None
        if behind <= 0:
            return [] if cursor == self.newest or not cursor.at else None
        events = list(islice(self.recent, len(self.recent) - behind, None))
        return events if cursor.leads_to(events[0]) else None

    def push(self, recorded: Recorded) -> None:
        if recorded.originator_version == 1:
            self.opening = recorded
            if self.newest.version:  # A large message commits apart, so a worker's commits may be announced first.
                return
        if not self.newest.leads_to(recorded):
            self.recent.clear()
        self.recent.append(recorded)
        self._move(Mark.of(recorded), recorded.event.type)

    def learn(self, tail: Tail) -> None:
        for recorded in tail.events:
            self.push(recorded)
        if tail.newest != self.newest:
            self.recent.clear()
            self._move(tail.newest, tail.newest_type)
        if not tail.newest.version:
            self.opening = None
            self.wake()

    def fail(self, error: TurnlogError) -> None:
        self.error = error
        self.wake()

    def wake(self) -> None:
        while self.waiters:
            waiter = self.waiters.pop()
            if not waiter.done():
                waiter.set_result(None)

    async def changed(self) -> None:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.waiters.add(waiter)
        try:
            await waiter
        finally:
            self.waiters.discard(waiter)

    def _move(self, newest: Mark, event_type: str) -> None:
        self.newest, self.ended, self.error = newest, event_type in _ENDS, None
        self.wake()
