"""Wakes whoever waits for news of some aggregates. It only says when to read the log, and holds no event."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence

from turnlog.commands.ports.store import EventStore
from turnlog.domain.errors import StoreUnavailableError, UnavailableError
from turnlog.domain.events.base import Recorded


class Watch:
    __slots__ = ("moved", "versions", "waiter")

    def __init__(self) -> None:
        self.versions: dict[str, int] = {}
        """The aggregates that it is about, each with the last version that its reader has."""
        self.moved = True
        self.waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self.moved = True
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


class Watchers:
    def __init__(self, store: EventStore, poll_seconds: float) -> None:
        self._store = store
        self._poll_seconds = poll_seconds
        self._watches: dict[str, list[Watch]] = {}
        self._position: int | None = None
        """Up to which the log has been looked through. None while nobody watches, and after lost commits."""
        self._nudged = asyncio.Event()
        self.closed = False

    def add(self, watch: Watch, aggregate_id: str, version: int) -> None:
        """Read the log after this, since what was committed before it wakes nobody."""
        if not self._watches:
            self._nudged.set()
        watch.versions[aggregate_id] = version
        self._watches.setdefault(aggregate_id, []).append(watch)

    def remove(self, watch: Watch, aggregate_id: str) -> None:
        del watch.versions[aggregate_id]
        self._watches[aggregate_id].remove(watch)
        if not self._watches[aggregate_id]:
            del self._watches[aggregate_id]

    def changed(self, watch: Watch) -> asyncio.Future[None]:
        """To be awaited while the watch has not `moved`."""
        if self.closed:
            raise StoreUnavailableError("The application has closed. Follow again from your last cursor.")
        watch.waiter = asyncio.get_running_loop().create_future()
        return watch.waiter

    def publish(self, events: Sequence[Recorded]) -> None:
        for recorded in events if self._watches else ():
            self._moved_to(recorded.originator_id, recorded.originator_version)

    def nudge(self, aggregate_ids: Collection[str] | None) -> None:
        """Look in the log for news of these, or of any, without waiting for the next poll."""
        if self._watches and (aggregate_ids is None or not self._watches.keys().isdisjoint(aggregate_ids)):
            self._nudged.set()

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        """An erasure is news like any other. After lost commits, positions and versions are used again."""
        if aggregate_ids is None:
            self._position = None
            self._nudged.set()

    async def run(self) -> None:
        """Find other processes' commits."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds if self._watches else None):
                    await self._nudged.wait()
            self._nudged.clear()
            if not self._watches:
                self._position = None
                continue
            try:
                await self._look()
            except UnavailableError:
                await asyncio.sleep(0.2)

    def close(self) -> None:
        self.closed = True
        self._wake_all()

    async def _look(self) -> None:
        if (after := self._position) is None:
            self._position = await self._store.head()
            return self._wake_all()
        position, versions = await self._store.changes(after)
        if self._position is not None:
            self._position = position
        for aggregate_id in versions.keys() & self._watches.keys():
            self._moved_to(aggregate_id, versions[aggregate_id])
        return None

    def _moved_to(self, aggregate_id: str, version: int) -> None:
        for watch in self._watches.get(aggregate_id, ()):
            if watch.versions[aggregate_id] < version:
                watch.wake()

    def _wake_all(self) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.wake()
