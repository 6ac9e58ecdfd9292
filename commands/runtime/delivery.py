"""Giving one consumer its events under a lease. No transaction is open while its code runs."""

import asyncio
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from turnlog.commands.runtime.callbacks import awaited
from turnlog.commands.runtime.concurrency import call_off_loop, cancel_all, is_async
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Logged
from turnlog.projections.engine import ProjectionEngine, cursors
from turnlog.projections.engine.cursors import Cursor, Failure
from turnlog.projections.engine.failures import UNREADABLE, describe_event, describe_failure
from turnlog.projections.engine.reading import UnreadableAt

T = TypeVar("T")
Handler = Callable[[Logged], Any]

_PAGE_SECONDS = 0.5
"""After this long the position is stored and the log is read again, which bounds repeats, and how stale a page is."""
_STEP_SECONDS = 0.005
_LONGEST_BACK_OFF_SECONDS = 30
_MOST_UNSAVED = 2_000
"""Positions that hold nothing for the consumer, and that a new worker would have to look through again."""


class Consumer(NamedTuple):
    name: str
    types: frozenset[str] | None
    starts_at_the_end: bool
    timeout: float
    handler: Handler


class Batch(NamedTuple):
    cursor: Cursor
    head: int
    events: list[Logged]
    through: int
    """The events are all that the consumer needs up to here."""


class Delivery:
    def __init__(self, consumer: Consumer, worker: str, config: Config, engine: ProjectionEngine) -> None:
        self.consumer = consumer
        self._is_async = is_async(consumer.handler)
        self.task: asyncio.Task[None] | None = None
        self.skipped = frozenset[int]()
        self._worker, self._config, self._engine = worker, config, engine
        self._cursor: Cursor | None = None
        self._losses = 0
        self._position = 0
        """Ahead of the cursor by what has been given or passed over since it was stored."""
        self._leased_until = 0.0
        """By this process's clock, from before the lease was written, so it ends no later than the database's."""
        self._calling: tuple[Logged, float] | None = None
        self._thread: asyncio.Future[tuple[Any, BaseException | None]] | None = None
        self._stopping = False
        self._was_moved = False
        self._whole_until = sys.maxsize
        """The page lacks the event after this, whose skip has been undone since it was read."""

    @property
    def is_idle(self) -> bool:
        return self.task is None or self.task.done()

    @property
    def _is_in_a_thread(self) -> bool:
        return self._thread is not None and not self._thread.done()

    def resume_point(self, cursor: Cursor, losses: int) -> int | None:
        """Where to go on from, or None if it is not this worker's turn. This blocks."""
        if cursor.worker not in (None, self._worker) or cursor.is_backing_off:
            return None
        known, now = self._cursor, (cursor.epoch, cursor.skips, losses)
        is_same = known and (known.epoch, known.skips, self._losses) == now and cursor.position >= known.position
        if not is_same:
            self.skipped = frozenset(self._engine.database.skipped(cursor.name))
        self._position = max(cursor.position, self._position if is_same else 0)
        self._cursor, self._losses = cursor, losses
        if cursor.worker is None:
            self._leased_until = 0
        return self._position

    def passes_over(self, through: int) -> bool:
        """Note that there is nothing for it up to here, and say whether that is worth storing."""
        assert self._cursor is not None
        self._position = through
        return bool(self._cursor.error) or through - self._cursor.position > _MOST_UNSAVED

    def start(self, batch: Batch) -> None:
        self.task = asyncio.create_task(self._run(batch))

    async def aclose(self) -> None:
        """Store how far it got, and let another worker go on at once."""
        await cancel_all([self.task] if self.task else [])
        if self._leased_until > time.monotonic():
            with suppress(TurnlogError):  # The lease then lapses by itself.
                await self._save(None, self._config.lease_seconds if self._is_in_a_thread else 0)

    async def _run(self, batch: Batch) -> None:
        try:
            if await self._lease(batch.cursor):
                await self._deliver(batch)
        except Exception as error:
            get_logger().warning("consumer_interrupted", consumer=self.consumer.name, error=describe(error))
            self._leased_until = 0  # So nothing more is given until a write succeeds again.
        # Go back to what is stored: another worker may give a part of the rest again, and the order must hold.
        self._position = (self._cursor or batch.cursor).position

    async def _deliver(self, batch: Batch) -> None:
        _, head, events, through = batch
        while True:
            failure = await self._supervise(events, through)
            if not await self._save(failure) or failure or self._position >= head:
                return
            try:
                arguments = self._position, head, self.consumer.types, self.skipped, batch.cursor.earlier
                events, through = await self._blocking(cursors.next_events, *arguments)
            except UnreadableAt as unreadable:
                await self._save(self._failure(unreadable.position, UNREADABLE, unreadable.error))
                return

    async def _lease(self, cursor: Cursor) -> bool:
        seconds, asked = self._config.lease_seconds, time.monotonic()
        if self._leased_until - asked < seconds / 2:
            if not await self._blocking(cursors.claim, cursor, self._worker, seconds):
                return False
            self._leased_until = asked + seconds
        return True

    async def _supervise(self, events: list[Logged], through: int) -> Failure | None:
        """Keep the lease while the handler runs. A thread can't be stopped, so a sync one is waited for."""
        self._stopping, self._was_moved, self._thread, failure = False, False, None, None
        self._whole_until = sys.maxsize
        giving = asyncio.create_task(self._give(events, through))
        every = min(self._config.lease_seconds / 3, self.consumer.timeout, 2 * _PAGE_SECONDS)
        try:
            while not (await asyncio.wait([giving], timeout=every))[0]:
                logged, began = self._calling or (None, math.inf)
                if logged and not failure and time.monotonic() - began > self.consumer.timeout:
                    late = TimeoutError(f"It ran for more than {self.consumer.timeout:g} s (timeout).")
                    failure = self._failure(logged.position, describe_event(logged), late)
                if not await self._renew(failure) or failure:
                    self._stopping = True
                    # An operator's skip or seek also frees it from a thread that hangs.
                    if self._thread is None or (failure and (self._was_moved or failure.position in self.skipped)):
                        giving.cancel()
        finally:
            self._stopping = True
            await cancel_all([] if giving.done() else [giving])
        if failure and self._position < failure.position:
            return failure
        return None if giving.cancelled() else giving.result()

    async def _renew(self, failure: Failure | None) -> bool:
        """Whether the handler may go on."""
        try:
            async with asyncio.timeout(max(self._leased_until - time.monotonic(), 0.001)):
                return await self._save(failure)
        except (TurnlogError, TimeoutError):
            is_leased = time.monotonic() + self._config.lease_seconds / 3 < self._leased_until
            return is_leased and self._engine.database.losses == self._losses

    async def _give(self, events: list[Logged], through: int) -> Failure | None:
        page_ends, pause_at = time.monotonic() + _PAGE_SECONDS, 0.0
        for logged in events:
            if (began := time.monotonic()) > pause_at:  # A handler that never waits would keep the event loop.
                await asyncio.sleep(0)
                pause_at = (began := time.monotonic()) + _STEP_SECONDS
            if self._stopping or began > min(page_ends, self._leased_until):
                return None
            self._calling = logged, began
            try:
                await self._call(self._engine.host_events.handed_out(logged))
            except (KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:
                was_stopped = self._stopping and isinstance(error, asyncio.CancelledError)
                return None if was_stopped else self._failure(logged.position, describe_event(logged), error)
            finally:
                self._calling = None
            self._position = logged.position
        self._position = through
        return None

    async def _call(self, logged: Logged) -> None:
        handler = self.consumer.handler
        if self._is_async:
            result = await handler(logged)
        else:
            # A coroutine that a plain wrapper gives is awaited below, where it can be cancelled.
            self._thread = asyncio.ensure_future(call_off_loop(lambda: _outcome(handler, logged)))
            result, error = await asyncio.shield(self._thread)
            self._thread = None  # Only now may the call be cancelled, or one that has ended would be made again.
            if error:
                raise error
        if result is not None:
            await awaited(result)

    def _failure(self, position: int, event: str, error: BaseException) -> Failure:
        assert self._cursor is not None
        attempts = 1 + (self._cursor.attempts if self._cursor.failed_at == position else 0)
        seconds = min(self._config.retry_seconds * 2 ** min(attempts - 1, 20), _LONGEST_BACK_OFF_SECONDS)
        fields = {"consumer": self.consumer.name, "position": position, "attempts": attempts}
        get_logger().warning("consumer_failed", **fields, error=describe(error))
        return Failure(position, describe_failure(event, error), attempts, seconds)

    async def _save(self, failure: Failure | None, seconds: float | None = None) -> bool:
        """Whether the cursor is still this worker's, and where it left it."""
        assert self._cursor is not None
        seconds, asked = self._config.lease_seconds if seconds is None else seconds, time.monotonic()
        self._position = min(self._position, self._whole_until)
        failure = None if failure and failure.position in self.skipped else failure
        arguments = self._cursor, self._worker, seconds, self._position, failure, self._losses
        stored = await self._blocking(cursors.save, *arguments)
        self._leased_until = asked + seconds if stored else 0
        if stored is None or stored.epoch != self._cursor.epoch:
            self._was_moved = stored is not None
            return False
        if has_new_skips := stored.skips != self._cursor.skips:
            skipped = frozenset(await self._blocking(lambda database: database.skipped(stored.name)))
            undone = [position - 1 for position in self.skipped - skipped if position > stored.position]
            self.skipped, self._whole_until = skipped, min([self._whole_until, *undone])
        self._cursor = stored
        return not has_new_skips

    async def _blocking(self, function: Callable[..., T], *arguments: Any) -> T:
        return await self._engine.call(
            function, self._engine.database, *arguments, lane=f"consumer {self.consumer.name}"
        )


def _outcome(handler: Handler, logged: Logged) -> tuple[Any, BaseException | None]:
    """Raised in a task of its own, a `SystemExit` would stop the event loop."""
    try:
        return handler(logged), None
    except BaseException as error:
        return None, error
