"""Loading aggregates, saving their events, and running a command again when someone else wrote first."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TypeVar

from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import VersionConflictError
from turnlog.domain.events.base import Recorded

A = TypeVar("A", bound=Aggregate)
S = TypeVar("S")
T = TypeVar("T")

_CONFLICT_TRIES = 40
_SNAPSHOT_EVERY = 64


def stamped(aggregates: Sequence[Aggregate]) -> list[Recorded]:
    """Take the aggregates' pending events, and give them the time, which the domain does not know."""
    moment = now()
    return [recorded for aggregate in aggregates for recorded in aggregate.collect_events(moment)]


class Repository:
    def __init__(self, store: EventStore, writer: GroupWriter) -> None:
        self.writer = writer
        self._store = store

    async def load(self, cls: type[A], aggregate_id: str, version: int | None = None) -> A | None:
        """The aggregate now or at a version, whoever owns it. None if it is unknown, erased or of another kind."""
        return await self._store.load(cls, aggregate_id, version)

    async def events(self, aggregate_id: str, types: Collection[str] | None = None) -> list[Recorded]:
        return await self._store.read(aggregate_id, types=types)

    async def save(self, *aggregates: Aggregate) -> None:
        """Commit the pending events of all, or of none. After `VersionConflictError` the aggregates are stale."""
        if events := stamped(aggregates):
            await self.writer.write(events)
            self.snapshot(aggregates, events)

    async def execute(self, load: Callable[[], Awaitable[S]], command: Callable[[S], Awaitable[T]]) -> T:
        """Run a command, which saves what it changes, on freshly loaded state until its commit does not conflict.

        This is the only retry of conflicts. A conflict on a running turn itself is the fence: its buffer raises
        `BufferClosedError`, which is not retried.
        """
        for attempt in range(_CONFLICT_TRIES):
            try:
                return await command(await load())
            except VersionConflictError:
                # Random, so that two processes don't collide again in step.
                await asyncio.sleep(random.uniform(0, min(0.004 * attempt, 0.1)))
        raise VersionConflictError

    def snapshot(self, aggregates: Sequence[Aggregate], committed: Sequence[Recorded]) -> None:
        """After a commit, snapshot each of its aggregates that has passed another multiple of the interval."""
        due = {item.originator_id for item in committed if item.originator_version % _SNAPSHOT_EVERY == 0}
        for aggregate in aggregates:
            if aggregate.id in due and (state := aggregate.copy().snapshot()) is not None:
                self._store.save_snapshot(aggregate.id, aggregate.version, state, aggregate.last_at)
