"""Committed events on their way to subscribers.

A subscriber is only a cursor. It reads a turn's few newest events from memory and all others from the log, so one that
is slow costs no memory and holds up nobody.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence

from turnlog.commands.ports.store import EventStore, LostCommitsError, Mark, Tail
from turnlog.commands.runtime.feed import RECENT, Feed
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import NotFoundError, StoreUnavailableError, TurnlogError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Principal, may_see

_PAGE = 500
_OUTAGE_SECONDS = 60
_POLLS_A_SWEEP = 20
"""A poll sees only what was added to the log. A sweep checks every feed, and so also finds what was lost."""


class Subscriptions:
    def __init__(self, store: EventStore, poll_seconds: float) -> None:
        self._store = store
        self._poll_seconds = poll_seconds
        self._feeds: dict[str, Feed] = {}
        self._nudged = asyncio.Event()
        self._moved: set[str] = set()
        """Turns whose feed may be behind the log."""
        self._position = 0
        self._poll_at = self._sweep_at = 0.0
        self._closed: TurnlogError | None = None

    def publish(self, events: Sequence[Recorded]) -> None:
        for recorded in events:
            feed = self._feeds.get(recorded.originator_id)
            if feed is not None:
                feed.push(recorded)

    def nudge(self, operation_ids: Collection[str] | None = None) -> None:
        """Look in the log for news of these turns, or of any."""
        if operation_ids is None:
            self._poll_at = 0.0
        else:
            self._moved.update(name for name in operation_ids if name in self._feeds)
        if operation_ids is None or self._moved:
            self._nudged.set()

    def hold(self, operation_id: str) -> Feed:
        feed = self._feeds.get(operation_id)
        if feed is None:
            feed = self._feeds[operation_id] = Feed(operation_id)
        feed.holders += 1
        return feed

    def release(self, operation_id: str, *, runner: bool = False) -> None:
        feed = self._feeds[operation_id]
        feed.holders -= 1
        feed.local = feed.local and not runner
        if not feed.holders:
            del self._feeds[operation_id]
        elif runner and not feed.ended:
            self.nudge([operation_id])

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
        self, operation_id: str, principal: Principal, after: int = 0, after_at: int = 0
    ) -> AsyncGenerator[tuple[Recorded, list[Recorded]], None]:
        """The turn's first event with each run of its events after `after`, internal ones too, until its last.

        Raises `LostCommitsError` if the log has lost an event that this has given, or the one of the time `after_at`.
        """
        opening = await self.opening(operation_id, principal)
        cursor = Mark(operation_id, after, after_at)
        with self.holding(operation_id) as feed:
            feed.opening = opening
            if not feed.local and (feed.ended or feed.holders == 1):
                self.nudge([operation_id])
                await self._refresh([feed])
            while True:
                newest = feed.newest
                if (batch := feed.after(cursor)) is None:
                    batch = await self._read(feed, cursor)
                if batch:
                    if batch[-1].event.type == "tombstone":
                        raise NotFoundError(f"Turn {operation_id} has been erased.")
                    cursor, ended = Mark.of(batch[-1]), batch[-1].event.type == "message_end"
                    yield opening, batch
                    if ended:
                        return
                elif feed.newest != newest:
                    continue
                elif cursor.version < newest.version:  # The log has less than the feed.
                    feed.learn(Tail(Mark(operation_id, 0)))
                    self.nudge([operation_id])
                elif feed.ended:
                    return
                elif error := feed.error or self._closed:
                    # The error is shared, and its traceback would gather every subscriber's frames.
                    raise error.with_traceback(None)
                else:
                    await feed.changed()

    async def follow(self) -> None:
        """Watch the log for turns that other processes run, while any of them has a subscriber here."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._poll_at if self._watches_others else None):
                    await self._nudged.wait()
            self._nudged.clear()
            if not self._watches_others:
                self._sweep_at = 0.0
                self._moved.clear()
                continue
            try:
                await self._look()
            except Exception as error:
                get_logger().debug("follow_failed", error=describe(error))
                self._poll_at = self._sweep_at = 0.0
                await asyncio.sleep(0.2)

    def close(self) -> None:
        self._closed = StoreUnavailableError("The application closed before the turn ended. Subscribe again.")
        for feed in self._feeds.values():
            feed.wake()

    @property
    def _watches_others(self) -> bool:
        return any(not feed.local and not feed.ended for feed in self._feeds.values())

    async def _look(self) -> None:
        now = asyncio.get_running_loop().time()
        if now >= self._sweep_at:
            self._poll_at, self._sweep_at = now + self._poll_seconds, now + _POLLS_A_SWEEP * self._poll_seconds
            self._position = await self._store.head()
            self._moved.update(self._feeds)
        elif now >= self._poll_at:
            self._poll_at = now + self._poll_seconds
            self._position, versions = await self._store.changes(self._position)
            for name in versions.keys() & self._feeds.keys():
                if versions[name] != self._feeds[name].newest.version:
                    self._moved.add(name)
        moved, self._moved = self._moved, set()
        await self._refresh([feed for name in moved if (feed := self._feeds.get(name)) and not feed.local])

    async def _refresh(self, feeds: Sequence[Feed]) -> None:
        """One read for all of them."""
        asked = {feed.newest: feed for feed in feeds}
        tails = await self._store.tails(asked, RECENT) if asked else {}
        for mark, feed in asked.items():
            tail = tails[mark.aggregate_id]
            overtaken = feed.newest != mark
            if not overtaken:
                feed.learn(tail)
            if tail.newest.version < mark.version or (overtaken and tail.newest != feed.newest):
                self.nudge([mark.aggregate_id])

    async def _read(self, feed: Feed, cursor: Mark) -> list[Recorded]:
        """Subscribers at the same place share one read, unless the feed has moved since it began."""
        key = cursor, feed.newest
        task = feed.reads.get(key)
        if task is None:
            task = feed.reads[key] = asyncio.create_task(self._read_patiently(feed, cursor))
            task.add_done_callback(lambda done: (feed.reads.pop(key), done.cancelled() or done.exception()))
        return await asyncio.shield(task)

    async def _read_patiently(self, feed: Feed, cursor: Mark) -> list[Recorded]:
        give_up_at = asyncio.get_running_loop().time() + _OUTAGE_SECONDS
        while True:
            try:
                return await self._read_page(cursor)
            except StoreUnavailableError:
                if self._closed or not feed.holders or asyncio.get_running_loop().time() > give_up_at:
                    raise
                await asyncio.sleep(0.2)

    async def _read_page(self, cursor: Mark) -> list[Recorded]:
        operation_id = cursor.aggregate_id
        page = await self._store.read(operation_id, after=cursor.version, limit=_PAGE)
        # A cursor that the caller gave has no time, and may be ahead of the log.
        lost = bool(cursor.at and await self._store.missing([cursor]))
        if lost or not (page or cursor.at):
            first = await self._store.read(operation_id, until=1)
            if not first:
                raise NotFoundError(f"Turn {operation_id} is no longer in the database, which has lost recent events.")
            if first[0].event.type == "tombstone":
                raise NotFoundError(f"Turn {operation_id} has been erased.")
        if lost:
            raise LostCommitsError
        return page
