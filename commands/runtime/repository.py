"""The log as async code sees it: aggregates are loaded and saved off the event loop."""

import asyncio
import contextlib
import functools
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import NotFoundError, StoreUnavailableError, TurnlogError, VersionConflictError
from turnlog.domain.events.base import Event, Recorded, parse_reference
from turnlog.domain.owner import Owner

A = TypeVar("A", bound=Aggregate)
T = TypeVar("T")
P = ParamSpec("P")

CONFLICT_TRIES = 40
_SNAPSHOT_EVERY = 64


async def pause_after_conflict(attempt: int) -> None:
    """Random, so that two processes don't collide again in step."""
    if attempt:
        await asyncio.sleep(random.uniform(0, min(0.004 * attempt, 0.1)))


def stamped(aggregates: Sequence[Aggregate]) -> list[Recorded]:
    """Take the aggregates' pending events, and give a time to those that have none."""
    events = [recorded for aggregate in aggregates for recorded in aggregate.take_events()]
    moment = now()
    for recorded in events:
        recorded.at = recorded.at or moment
    return events


class Log:
    def __init__(self, store: Store, writer: GroupWriter) -> None:
        self.store = store
        self.writer = writer
        self._threads = ThreadPoolExecutor(6, "turnlog-store")

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a blocking call to the store."""
        try:
            work = self._threads.submit(functools.partial(function, *args, **kwargs))
        except RuntimeError:
            raise StoreUnavailableError("The application has been closed.") from None
        return await asyncio.wrap_future(work)

    async def load(self, cls: type[A], aggregate_id: str, known: A | None = None) -> A | None:
        """The aggregate, whoever owns it; None if there is none of this kind, or it was erased.

        An earlier state that is `known` is brought up to date in place.
        """
        return await self.call(self._load, cls, aggregate_id, known)

    async def find(self, cls: type[A], owner: Owner, key: str) -> A | None:
        def find() -> A | None:
            aggregate_id = self.store.find(cls.kind, owner, key)
            return self._load(cls, aggregate_id) if aggregate_id else None

        return await self.call(find)

    async def save(self, *aggregates: Aggregate) -> None:
        """Commit the pending events of all, or of none. After `VersionConflictError`, load them again."""
        before = [aggregate.version - len(aggregate.pending_events) for aggregate in aggregates]
        if events := stamped(aggregates):
            await self.writer.write(events)
            for aggregate, version in zip(aggregates, before, strict=True):
                self.snapshot_if_due(aggregate, version)

    async def update(self, cls: type[A], aggregate_id: str, command: Callable[[A], T]) -> T:
        """Load, run the command and save, again if someone else wrote in between."""
        for attempt in range(CONFLICT_TRIES):
            aggregate = await self.load(cls, aggregate_id)
            if aggregate is None:
                raise NotFoundError(f"No {cls.kind} {aggregate_id}.")
            result = command(aggregate)
            try:
                await self.save(aggregate)
            except VersionConflictError:
                await pause_after_conflict(attempt)
            else:
                return result
        raise VersionConflictError

    def event_at(self, reference: str) -> Event | None:
        """The event that a reference points at. This blocks."""
        aggregate_id, version = parse_reference(reference)
        found = self.store.read(aggregate_id, after=version - 1, until=version)
        return found[0].event if found else None

    def snapshot_if_due(self, aggregate: Aggregate, previous_version: int) -> None:
        due = aggregate.version // _SNAPSHOT_EVERY > previous_version // _SNAPSHOT_EVERY
        if due and (state := aggregate.copy().snapshot()) is not None:

            def save(aggregate_id: str, version: int) -> None:
                with contextlib.suppress(TurnlogError):  # A snapshot only saves time.
                    self.store.save_snapshot(aggregate_id, version, state)

            with contextlib.suppress(RuntimeError):
                self._threads.submit(save, aggregate.id, aggregate.version)

    async def aclose(self) -> None:
        await self.writer.aclose()
        await asyncio.to_thread(self._threads.shutdown)

    def _load(self, cls: type[A], aggregate_id: str, known: A | None = None) -> A | None:
        aggregate = known or cls.blank(aggregate_id)
        snapshot = None if cls.snapshot is Aggregate.snapshot else self.store.load_snapshot(aggregate_id)
        if snapshot and snapshot[0] > aggregate.version:
            with contextlib.suppress(KeyError, ValueError, TypeError):  # Of another release, or another kind.
                aggregate = cls.from_snapshot(aggregate_id, *snapshot)
        for recorded in self.store.read(aggregate_id, after=aggregate.version):
            if recorded.event.type == "tombstone":
                return None
            if recorded.originator_version == 1:
                identity = recorded.event.identity(aggregate_id)
                if identity is None or identity.kind != cls.kind:
                    return None
            recorded.mutate(aggregate)
        return aggregate if aggregate.version else None
