"""Consumers: the host's code, given each event of the log in order, from a stored cursor."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from turnlog.commands.runtime.callbacks import check_callback
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.delivery import Batch, Consumer, Delivery, Handler
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import ConfigurationError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.domain.events.host import covers, is_among
from turnlog.domain.host_events import HostEvents
from turnlog.projections.engine import ProjectionEngine, cursors
from turnlog.projections.engine.consumer_types import Earlier
from turnlog.projections.engine.cursors import Cursor
from turnlog.projections.engine.reading import UnreadableAt
from turnlog.projections.ports import Database

Start = Literal["end", "beginning"]

TICK_SECONDS = 0.4
"""With the time to read a page, an event reaches its consumer well within a second."""
_LANE = "consumers"
_LEASES_OF_SILENCE = 3
_SHARED_PAGE = 4_000


def checked_consumer(
    name: str, types: Collection[str] | None, start: Start, timeout: float | None, host_events: HostEvents
) -> Callable[[Handler], Consumer]:
    """Refuses all but the handler at once, which also catches a decorator that lacks its brackets."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > 200:
        raise ConfigurationError('A consumer needs a name of up to 200 characters, as in @app.consumer("crm").')
    wanted = host_events.check_types(f"the consumer {name}", types)
    if start not in ("end", "beginning"):
        raise ConfigurationError(f'The start of the consumer {name} is "end" or "beginning", not {start!r}.')
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ConfigurationError(f"The timeout of the consumer {name} is a positive number of seconds, or None.")
    return lambda handler: Consumer(
        name, wanted, start == "end", timeout or math.inf, check_callback(f"The consumer {name}", handler, "logged")
    )


@dataclass
class Consumers:
    """Looks for each consumer's next events, and starts a delivery where there are some."""

    config: Config
    engine: ProjectionEngine
    consumers: Collection[Consumer]

    def __post_init__(self) -> None:
        worker = secrets.token_hex(6)
        self._deliveries = [Delivery(one, worker, self.config, self.engine) for one in self.consumers]
        self._trouble: str | None = None
        self._dropped: set[str] = set()
        if both := {one.name for one in self.consumers} & {one.name for one in self.engine.projectors()}:
            raise ConfigurationError(f"A consumer and a read model are both named {min(both)}.")

    def make_cursors(self) -> None:
        """This blocks."""
        stored = cursors.survey(self.engine.database) if self.consumers else {}
        for one in self.consumers:
            if one.name not in stored:
                cursors.create(self.engine.database, one.name, one.types, at_the_end=one.starts_at_the_end)

    async def open(self) -> None:
        """Before this process can commit an event that a consumer would miss."""
        await self.engine.call(self.make_cursors, lane=_LANE)
        await self.engine.call(self._declare, True, lane=_LANE)

    async def keep_declaring(self) -> None:
        """In every process, since one that runs no consumer may still commit a type that only its release has."""
        while self.consumers:
            await asyncio.sleep(self.config.lease_seconds)
            with suppress(UnavailableError):
                await self.engine.call(self._declare, False, lane=_LANE)

    def _declare(self, opening: bool) -> None:
        database, seconds = self.engine.database, _LEASES_OF_SILENCE * self.config.lease_seconds
        stored = cursors.survey(database)
        for one in self.consumers:
            if (cursor := stored.get(one.name)) is None or cursor.releases.has_only(one.types):
                continue
            if cursors.declare(database, one.name, one.types, seconds, opening=opening):
                advice = "A release with other types has gone. If it comes back, seek to this position."
                get_logger().warning(
                    "consumer_types_restored", consumer=one.name, position=cursor.position + 1, advice=advice
                )

    async def run(self) -> None:
        while self._deliveries:
            await self._tick()
            await asyncio.sleep(TICK_SECONDS)

    async def aclose(self, seconds: float) -> None:
        """Call it once `run` is cancelled. For `seconds` it still delivers what the log has, and then hands over."""
        deadline = time.monotonic() + seconds
        for is_last in (False, True):
            running = [delivery.task for delivery in self._deliveries if delivery.task and not delivery.task.done()]
            if running and (left := deadline - time.monotonic()) > 0:
                await asyncio.wait(running, timeout=left)
            if self._deliveries and not is_last and time.monotonic() < deadline:
                await self._tick()
        await asyncio.gather(*(delivery.aclose() for delivery in self._deliveries))

    async def _tick(self) -> None:
        idle = [delivery for delivery in self._deliveries if delivery.is_idle]
        try:
            batches = await self.engine.call(self._look, idle, lane=_LANE) if idle else []
        except Exception as error:
            if self._trouble != (trouble := describe(error)):
                get_logger().warning("consumers_interrupted", error=trouble)
            self._trouble = trouble
            return
        self._trouble = None
        for delivery, batch in batches:
            delivery.start(batch)

    def _look(self, idle: list[Delivery]) -> list[tuple[Delivery, Batch]]:
        database = self.engine.database
        losses = database.losses  # First, so that a cursor from before a loss is never stored as one from after it.
        with database.reading() as sql:
            head, stored = database.head(sql), cursors.every(sql)
        read = cache(partial(_read, database))  # Those that are abreast share one reading.
        found = []
        for delivery in idle:
            cursor = stored.get(delivery.consumer.name)
            if cursor is None or (after := delivery.resume_point(cursor, losses)) is None:
                continue
            if after >= (until := _before_another_releases(database, delivery, cursor, after, head)):
                continue
            try:
                limit = 1 if cursor.error else _SHARED_PAGE
                events, through = read(after, until, delivery.consumer.types, delivery.skipped, cursor.earlier, limit)
                if events or delivery.passes_over(through):
                    found.append((delivery, Batch(cursor, until, events, through)))
            except UnreadableAt:
                found.append((delivery, Batch(cursor, until, [], after)))
        for name in {delivery.consumer.name for delivery in idle} - stored.keys() - self._dropped:
            self._dropped.add(name)
            get_logger().warning("consumer_has_no_cursor", consumer=name, advice="Make one with: turnlog migrate")
        return found


def _read(
    database: Database,
    after: int,
    until: int,
    types: Collection[str] | None,
    skipped: Collection[int],
    earlier: Earlier,
    limit: int,
) -> tuple[list[Logged], int]:
    """Only an empty page proves that the range is done, so this looks once more, and spares each consumer that."""
    events, through = cursors.next_events(database, after, until, types, skipped, earlier, limit)
    if len(events) < limit:
        with suppress(UnreadableAt):  # Each consumer comes to it by itself.
            more, through = cursors.next_events(database, through, until, types, skipped, earlier, limit)
            events += more
    return events, through


def _before_another_releases(database: Database, delivery: Delivery, cursor: Cursor, after: int, head: int) -> int:
    """How far this worker may go in a rolling deploy: up to the first event that only another release takes."""
    own, awaited = delivery.consumer.types, cursor.releases.awaited
    if covers(own, awaited):
        return head
    lacking = None if awaited is None else [name for name in awaited if not covers(own, [name])]
    try:
        events, through = cursors.next_events(database, after, head, lacking, delivery.skipped, cursor.earlier)
    except UnreadableAt as unreadable:
        return unreadable.position - 1
    # A filter such as "*.*" lets its own types through as well.
    return next((one.position - 1 for one in events if not is_among(one.event, own)), through if events else head)
