"""The one writer of a process. It commits whatever is pending, of all turns, in one transaction."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.beat import Beat
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import StoreFullError, StoreUnavailableError, VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.text import is_large

_CALLER_PATIENCE_SECONDS = 1.5
_SOON_SECONDS = 0.005
_RETRY_SECONDS = 0.25

CommitListener = Callable[[Sequence[Recorded], float], None]
"""Takes the events of each commit of this process, and its seconds. It runs on the event loop, so it must be quick."""


@dataclass(slots=True)
class Unit:
    """Events that commit all or none. Another unit's failure does not touch them."""

    events: list[Recorded]
    done: Callable[[Exception | None], None]
    give_up_at: float | None = None
    """When to stop waiting for a database that is down. A running turn has none, and also waits out a full disk."""
    in_doubt: bool = False
    """The connection or the disk failed during a try, which may have gone through."""


class Producer(Protocol):
    def drain(self) -> Unit | None:
        """What is pending. Asked at the last moment, so that deltas merge while the writer is busy."""


class GroupWriter:
    def __init__(self, store: EventStore, window: float, listeners: Sequence[CommitListener]) -> None:
        """`window` is how many seconds a delta may wait for others to merge with."""
        self.window = window
        self.stalled_since: float | None = None
        """When it took up work that it has not been able to commit yet. Other threads may read this."""
        self._store = store
        self._listeners = listeners
        self._loop = asyncio.get_running_loop()
        self._units: list[Unit] = []
        self._without_room: list[Unit] = []
        """Turns' units that found the disk full. They are set aside, so that smaller ones can pass."""
        self._apart: set[asyncio.Task[None]] = set()
        """Large writes, which commit beside the groups."""
        self._urgent: dict[Producer, None] = {}
        self._soon: dict[Producer, asyncio.TimerHandle] = {}
        self._unhurried: dict[Producer, None] = {}
        self._deadlines: deque[tuple[float, Producer]] = deque()
        self.beat = Beat(window, self._take_due)
        self._wake = asyncio.Event()
        self._refusing = self._closing = False
        self._failures = 0
        self._failing_since = 0.0
        self._trouble: str | None = None
        self._task = self._loop.create_task(self._run(), name="turnlog-writer")

    async def write(self, events: list[Recorded]) -> None:
        if self._refusing:
            raise StoreUnavailableError("The application is closing.")
        if self._trouble or not is_large([recorded.event for recorded in events]):
            return await self._write_in_group(events)
        self._apart.add(task := self._loop.create_task(self._write_apart(events)))
        task.add_done_callback(self._apart.remove)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Its caller may have gone.
        return await asyncio.shield(task)

    async def _write_apart(self, events: list[Recorded]) -> None:
        """One try, which holds up no group. After an outage or a full disk it joins the others, who wait that out."""
        began = time.perf_counter()
        try:
            await self._store.append_large(events)
        except (StoreUnavailableError, StoreFullError) as error:
            if isinstance(error, StoreUnavailableError):
                self._count_failure(error)
            await self._write_in_group(events, in_doubt=True)
        else:
            self._failures = 0
            self.announce(events, time.perf_counter() - began)

    async def _write_in_group(self, events: list[Recorded], *, in_doubt: bool = False) -> None:
        result: asyncio.Future[None] = self._loop.create_future()

        def done(error: Exception | None) -> None:
            if not result.done():
                result.set_exception(error) if error else result.set_result(None)

        # Counted from the outage's start. Otherwise callers queued on one conversation would each wait in full.
        since = self._failing_since if self._failures else self._loop.time()
        self._units.append(Unit(events, done, since + _CALLER_PATIENCE_SECONDS, in_doubt))
        self._wake.set()
        await result

    def trouble(self) -> str | None:
        """Why it can't commit what is pending, if so."""
        return "The writer has stopped." if self._task.done() else self._trouble

    def announce(self, events: Sequence[Recorded], seconds: float) -> None:
        """Tell the listeners of a commit. Import and erasure, which have transactions of their own, call this too."""
        for listener in self._listeners:
            try:
                listener(events, seconds)
            except Exception as error:
                get_logger().warning("on_commit_failed", error=describe(error))

    def now(self, producer: Producer) -> None:
        if timer := self._soon.pop(producer, None):
            timer.cancel()
        self._urgent[producer] = None
        if not self.beat.is_reading:  # Otherwise it shares the beat's commit, which is about to begin.
            self._wake.set()

    def soon(self, producer: Producer) -> None:
        """Commit within 5 ms, so that events which follow immediately share the transaction."""
        if producer not in self._soon:
            self._soon[producer] = self._loop.call_later(min(_SOON_SECONDS, self.window), self.now, producer)

    def within_window(self, producer: Producer) -> None:
        if not self.window:
            self.now(producer)
            return
        self._deadlines.append((self._loop.time() + self.window, producer))
        if not self.beat.is_reading:
            self.beat.strike_by(self._deadlines[0][0])

    def at_next_beat(self, producer: Producer) -> None:
        """Unlike a deadline, this never brings a beat forward, which would wake every reader."""
        self._unhurried[producer] = None
        self.beat.strike_by(self._loop.time() + self.beat.seconds)

    async def aclose(self) -> None:
        """Commit what is pending, if the database is there."""
        self._refusing = True
        if self._apart:
            await asyncio.wait(self._apart)
        self._closing = True
        for producer in [*self._soon, *self._unhurried]:
            self.now(producer)
        self._try_for_room()
        await self._task

    def _take_due(self) -> None:
        """The deltas that would have waited longer than the window by the next beat."""
        horizon = self._loop.time() + self.beat.seconds
        while self._deadlines and self._deadlines[0][0] <= horizon:
            self.now(self._deadlines.popleft()[1])
        self._urgent, self._unhurried = self._urgent | self._unhurried, {}
        if self._urgent:
            self._wake.set()
        if self._deadlines:
            self.beat.strike_by(self._deadlines[0][0])

    async def _run(self) -> None:
        while True:
            self._wake.clear()
            if units := self._gather():
                self.stalled_since = self.stalled_since or self._loop.time()
                await self._commit(units)
            elif self._closing:
                return
            else:
                self._note_progress()
                await self._wake.wait()

    def _gather(self) -> list[Unit]:
        units, producers, self._units, self._urgent = self._units, self._urgent, [], {}
        if self._closing:
            producers |= {self._deadlines.popleft()[1]: None for _ in range(len(self._deadlines))}
        return units + [unit for producer in producers if (unit := producer.drain())]

    async def _commit(self, units: list[Unit]) -> None:
        events = [recorded for unit in units for recorded in unit.events]
        began = time.perf_counter()
        try:
            await self._append(events, len(units) == 1 and units[0].in_doubt)
        except StoreUnavailableError as error:
            await self._wait_out(units, error)
        except StoreFullError as error:
            await self._wait_for_room(units, error)
        except Exception as error:
            self._failures = 0  # The database has answered.
            await self._isolate(units, error)
        else:
            self._failures = 0
            self._note_progress()
            self.announce(events, time.perf_counter() - began)
            for unit in units:
                unit.done(None)

    def _note_progress(self) -> None:
        self.stalled_since = None
        if not self._without_room:
            self._trouble = None

    async def _append(self, events: list[Recorded], in_doubt: bool) -> None:
        try:
            await self._store.append(events)
        except VersionConflictError:
            if not (in_doubt and await self._store.holds(events)):
                raise

    async def _isolate(self, units: list[Unit], error: Exception) -> None:
        """Find the units that made a commit fail, and commit the others."""
        if len(units) == 1:
            if not isinstance(error, VersionConflictError):
                get_logger().info("commit_failed", error=describe(error))
            units[0].done(error)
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

    async def _wait_for_room(self, units: list[Unit], error: StoreFullError) -> None:
        """A caller is refused at once. A running turn holds work that can't be had again, such as a tool's result."""
        for unit in units:
            unit.in_doubt = True
        if len(units) > 1:
            await self._isolate(units, error)
        elif units[0].give_up_at is not None or self._closing:
            units[0].done(error)
        else:
            if not self._trouble:
                get_logger().warning("store_full", cause=str(error))
            if not self._without_room:
                self._loop.call_later(_RETRY_SECONDS, self._try_for_room)
            self._without_room += units
            self._trouble = str(error)

    def _try_for_room(self) -> None:
        self._units, self._without_room = self._without_room + self._units, []
        self._wake.set()

    async def _wait_out(self, units: list[Unit], error: StoreUnavailableError) -> None:
        """Try the same events again later. Their versions make that safe even if the last try went through."""
        for unit in units:
            unit.in_doubt = True
        self._count_failure(error)
        waiting, self._units = units + self._units, []
        for unit in waiting:
            # The first failure may only be a connection that went stale while idle.
            expired = self._closing or (unit.give_up_at is not None and self._loop.time() >= unit.give_up_at)
            if expired and self._failures > 1:
                unit.done(error)
            else:
                self._units.append(unit)
        await asyncio.sleep(min(0.02 * self._failures**2, _RETRY_SECONDS))

    def _count_failure(self, error: StoreUnavailableError) -> None:
        if not self._failures:
            self._failing_since = self._loop.time()
        self._failures += 1
        self._trouble = str(error)
        if self._failures == 2:
            get_logger().warning("store_unavailable", cause=str(error))
