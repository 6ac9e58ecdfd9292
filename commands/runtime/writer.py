"""The one writer of a process. It commits whatever is pending, of all turns, in one transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import StoreFullError, StoreUnavailableError, VersionConflictError
from turnlog.domain.events.base import Recorded

_CALLER_PATIENCE_SECONDS = 1.5
_SOON_SECONDS = 0.005
_EARLY = 0.25
"""Deltas may leave this share of the window early, to join a commit that is happening anyway."""


@dataclass(slots=True)
class Unit:
    """Events that commit all or none. Another unit's failure does not touch them."""

    events: list[Recorded]
    done: Callable[[Exception | None], None]
    give_up_at: float | None = None
    """When to stop waiting for a database that is down. A running turn waits for as long as it takes."""
    in_doubt: bool = False
    """The connection broke during a try, which may have gone through."""


class Source(Protocol):
    def drain(self) -> Unit | None:
        """What is pending. Asked at the last moment, so that deltas merge while the writer is busy."""


class GroupWriter:
    def __init__(self, store: Store, window: float, committed: Callable[[Sequence[Recorded], float], None]) -> None:
        self.window = window
        self._store = store
        self._committed = committed
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "turnlog-writer")
        self._units: list[Unit] = []
        self._urgent: dict[Source, None] = {}
        self._soon: dict[Source, asyncio.TimerHandle] = {}
        self._deadlines: deque[tuple[float, Source]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()
        self._closing = False
        self._failures = 0
        self._failing_since = 0.0
        self._task = self._loop.create_task(self._run(), name="turnlog-writer")

    async def write(self, events: list[Recorded]) -> None:
        if self._closing:
            raise StoreUnavailableError("The application is closing.")
        result: asyncio.Future[None] = self._loop.create_future()

        def done(error: Exception | None) -> None:
            if not result.done():
                result.set_exception(error) if error else result.set_result(None)

        # Counted from the outage's start, or callers who queue for one conversation would each wait it out in turn.
        since = self._failing_since if self._failures else self._loop.time()
        self._units.append(Unit(events, done, give_up_at=since + _CALLER_PATIENCE_SECONDS))
        self._wake.set()
        await result

    def now(self, source: Source) -> None:
        if timer := self._soon.pop(source, None):
            timer.cancel()
        self._urgent[source] = None
        self._wake.set()

    def soon(self, source: Source) -> None:
        """Too soon to notice, and late enough to share a commit with what follows at once."""
        if source not in self._soon:
            self._soon[source] = self._loop.call_later(min(_SOON_SECONDS, self.window), self.now, source)

    def within_window(self, source: Source) -> None:
        if not self.window:
            return self.now(source)
        self._deadlines.append((self._loop.time() + self.window, source))
        return self._arm()

    async def aclose(self) -> None:
        """Commit what is pending, if the database is there."""
        self._closing = True
        for source in list(self._soon):
            self.now(source)
        self._wake.set()
        await self._task
        if self._timer:
            self._timer.cancel()
        self._thread.shutdown(wait=False)

    def _arm(self) -> None:
        if self._timer is None and self._deadlines:
            self._timer = self._loop.call_at(self._deadlines[0][0], self._ring)

    def _ring(self) -> None:
        self._timer = None
        self._wake.set()

    async def _run(self) -> None:
        while True:
            self._wake.clear()
            if units := self._gather():
                await self._commit(units)
            elif self._closing:
                return
            else:
                self._arm()
                await self._wake.wait()

    def _gather(self) -> list[Unit]:
        units, sources, self._units, self._urgent = self._units, self._urgent, [], {}
        horizon = self._loop.time() + self.window * (1 if self._closing else _EARLY)
        while self._deadlines and self._deadlines[0][0] <= horizon:
            sources[self._deadlines.popleft()[1]] = None
        return units + [unit for source in sources if (unit := source.drain())]

    async def _commit(self, units: list[Unit]) -> None:
        events = [recorded for unit in units for recorded in unit.events]
        began = time.perf_counter()
        try:
            await self._loop.run_in_executor(self._thread, self._append, events, len(units) == 1 and units[0].in_doubt)
        except StoreUnavailableError as error:
            await self._wait_out(units, error)
        except Exception as error:
            await self._isolate(units, error)
        else:
            self._failures = 0
            self._committed(events, time.perf_counter() - began)
            for unit in units:
                unit.done(None)

    def _append(self, events: list[Recorded], in_doubt: bool) -> None:
        try:
            self._store.append(events)
        except VersionConflictError:
            if not (in_doubt and self._store.holds(events)):
                raise

    async def _isolate(self, units: list[Unit], error: Exception) -> None:
        """Find whose fault it is, and commit the others."""
        if len(units) == 1 or isinstance(error, StoreFullError):
            if not isinstance(error, VersionConflictError):
                get_logger().info("commit_failed", error=describe(error))
            for unit in units:
                unit.done(error)
            return
        stale = error.stale if isinstance(error, VersionConflictError) else frozenset()
        innocent: list[Unit] = []
        for unit in units:
            if stale and not any(recorded.originator_id in stale for recorded in unit.events):
                innocent.append(unit)
            else:
                await self._commit([unit])
        if innocent:
            await self._commit(innocent)

    async def _wait_out(self, units: list[Unit], error: StoreUnavailableError) -> None:
        """Try the same events again later. Their versions make that safe even if the last try went through."""
        for unit in units:
            unit.in_doubt = True
        if not self._failures:
            self._failing_since = self._loop.time()
        self._failures += 1
        if self._failures == 2:
            get_logger().warning("store_unavailable", cause=str(error))
        waiting, self._units = units + self._units, []
        for unit in waiting:
            # The first failure may only be a connection that went stale while idle.
            expired = self._closing or (unit.give_up_at is not None and self._loop.time() >= unit.give_up_at)
            if expired and self._failures > 1:
                unit.done(error)
            else:
                self._units.append(unit)
        await asyncio.sleep(min(0.02 * self._failures**2, 0.25))
