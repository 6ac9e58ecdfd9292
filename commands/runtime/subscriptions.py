"""Committed events on their way to subscribers.

A subscriber is only a cursor. It reads a turn's few newest events from memory and all others from the log, so one that
is slow costs no memory and holds up nobody.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Sequence
from itertools import islice

from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import NotFoundError, StoreUnavailableError, TurnlogError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Principal, may_see

_RECENT = 32
_PAGE = 500
_OUTAGE_SECONDS = 60


class Feed:
    """What this process knows of one turn's newest events, and who waits for more."""

    __slots__ = ("ended", "error", "holders", "latest", "local", "opening", "reads", "recent", "waiters")

    def __init__(self) -> None:
        self.opening: Recorded | None = None
        self.latest = 0
        self.ended = False
        self.recent: deque[Recorded] = deque(maxlen=_RECENT)
        """Without gaps, up to `latest`."""
        self.waiters: set[asyncio.Future[None]] = set()
        self.reads: dict[int, asyncio.Task[list[Recorded]]] = {}
        self.holders = 0
        self.local = False
        """This process runs the turn."""
        self.error: TurnlogError | None = None

    def push(self, recorded: Recorded) -> None:
        version = recorded.originator_version
        if version <= self.latest:
            return
        if version > self.latest + 1:
            self.recent.clear()
        if version == 1:
            self.opening = recorded
        self.recent.append(recorded)
        self.latest, self.error = version, None
        self.ended = recorded.event.type in ("message_end", "tombstone")
        self.wake()

    def advance(self, version: int) -> None:
        """The log is known to have got this far."""
        if version > self.latest:
            self.recent.clear()
            self.latest, self.error = version, None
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


class Subscriptions:
    def __init__(self, store: EventStore, poll_seconds: float) -> None:
        self._store = store
        self._poll_seconds = poll_seconds
        self._feeds: dict[str, Feed] = {}
        self._nudged = asyncio.Event()
        self._unsure: set[str] = set()
        """Turns that may have moved on before `follow` began to watch for them."""
        self._closed: TurnlogError | None = None

    def publish(self, events: Sequence[Recorded]) -> None:
        for recorded in events:
            feed = self._feeds.get(recorded.originator_id)
            if feed is not None:
                feed.push(recorded)

    def nudge(self) -> None:
        self._nudged.set()

    def hold(self, operation_id: str) -> Feed:
        feed = self._feeds.get(operation_id)
        if feed is None:
            feed = self._feeds[operation_id] = Feed()
        feed.holders += 1
        return feed

    def release(self, operation_id: str, *, runner: bool = False) -> None:
        feed = self._feeds[operation_id]
        feed.holders -= 1
        feed.local = feed.local and not runner
        if not feed.holders:
            del self._feeds[operation_id]
        elif runner and not feed.ended:
            self._watch(operation_id)

    @contextlib.contextmanager
    def holding(self, operation_id: str) -> Iterator[Feed]:
        try:
            yield self.hold(operation_id)
        finally:
            self.release(operation_id)

    async def opening(self, operation_id: str, principal: Principal) -> Recorded:
        """A turn's first event. Raises `NotFoundError` if the turn is unknown, or not the principal's."""
        feed = self._feeds.get(operation_id) if isinstance(operation_id, str) else None
        opening = feed and feed.opening
        if opening is None and isinstance(operation_id, str) and operation_id.isascii():
            opening = next(iter(await self._store.read(operation_id, until=1)), None)
        message = opening and opening.event
        if opening and isinstance(message, UserMessageEvent) and may_see(principal, message.owner):
            return opening
        raise NotFoundError(f"No turn {operation_id!r}.")

    async def batches(
        self, operation_id: str, principal: Principal, after: int = 0
    ) -> AsyncGenerator[tuple[Recorded, list[Recorded]], None]:
        """The turn's first event with each run of its events after `after`, internal ones too, until its last."""
        opening = await self.opening(operation_id, principal)
        with self.holding(operation_id) as feed:
            feed.opening = opening
            if not feed.local and not feed.ended and feed.holders == 1:
                self._watch(operation_id)
                if last := await self._store.last(operation_id):
                    feed.push(last)
            while True:
                behind = feed.latest - after
                if behind > len(feed.recent):
                    batch = await self._read(feed, operation_id, after)
                elif behind > 0:
                    batch = list(islice(feed.recent, len(feed.recent) - behind, None))
                elif feed.ended:
                    return
                elif error := feed.error or self._closed:
                    # The error is shared, and its traceback would gather every subscriber's frames.
                    raise error.with_traceback(None)
                else:
                    if not feed.local and not feed.recent:
                        self._watch(operation_id)  # Only its version is known, and not whether that was the last.
                    await feed.changed()
                    continue
                if not batch or batch[-1].event.type == "tombstone":
                    raise NotFoundError(f"Turn {operation_id} has been erased.")
                after, ended = batch[-1].originator_version, batch[-1].event.type == "message_end"
                yield opening, batch
                if ended:
                    return

    async def follow(self) -> None:
        """Watch the log for turns that other processes run, while any of them has a subscriber here."""
        position: int | None = None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._poll_seconds if self._watches_others else None):
                    await self._nudged.wait()
            self._nudged.clear()
            if not self._watches_others:
                position = None
                self._unsure.clear()
                continue
            try:
                position = await self._look(position)
            except Exception as error:
                get_logger().debug("follow_failed", error=describe(error))
                await asyncio.sleep(0.2)

    def close(self) -> None:
        self._closed = StoreUnavailableError("The application closed before the turn ended. Subscribe again.")
        for feed in self._feeds.values():
            feed.wake()

    @property
    def _watches_others(self) -> bool:
        return any(not feed.local and not feed.ended for feed in self._feeds.values())

    def _watch(self, operation_id: str) -> None:
        self._unsure.add(operation_id)
        self._nudged.set()

    async def _look(self, position: int | None) -> int:
        unsure = set(self._unsure)
        if position is None:
            unsure.update(name for name, feed in self._feeds.items() if not feed.local)

        self._unsure -= unsure
        try:
            head, versions = (await self._store.head(), {}) if position is None else await self._store.changes(position)
            lasts = await self._store.lasts(unsure) if unsure else []
        except BaseException:
            self._unsure |= unsure
            raise
        for last in lasts:
            if last and (feed := self._feeds.get(last.originator_id)):
                self._learn(feed, last)
        for operation_id, version in versions.items():
            feed = self._feeds.get(operation_id)
            if feed is not None and not feed.local:
                feed.advance(version)
        return head

    def _learn(self, feed: Feed, last: Recorded) -> None:
        """Push the log's newest event, also where polling has already given its version without the event."""
        if last.originator_version == feed.latest and not feed.recent:
            feed.latest -= 1
        feed.push(last)

    async def _read(self, feed: Feed, operation_id: str, after: int) -> list[Recorded]:
        """Subscribers at the same place share one read."""
        task = feed.reads.get(after)
        if task is None:
            task = feed.reads[after] = asyncio.create_task(self._read_page(feed, operation_id, after))
            task.add_done_callback(lambda done: (feed.reads.pop(after), done.cancelled() or done.exception()))
        return await asyncio.shield(task)

    async def _read_page(self, feed: Feed, operation_id: str, after: int) -> list[Recorded]:
        give_up_at = asyncio.get_running_loop().time() + _OUTAGE_SECONDS
        while True:
            try:
                page = await self._store.read(operation_id, after=after, limit=_PAGE)
            except StoreUnavailableError:
                if self._closed or not feed.holders or asyncio.get_running_loop().time() > give_up_at:
                    raise
                await asyncio.sleep(0.2)
            else:
                if page:
                    self._learn(feed, page[-1])
                return page
