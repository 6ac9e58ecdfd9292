"""Consumers: the host's code, given each event of the log in order, from a stored cursor."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from turnlog.commands.runtime.callbacks import check_callback
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.delivery import Batch, Consumer, Delivery, Handler
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.host import covers
from turnlog.domain.host_events import HostEvents
from turnlog.projections.engine import ProjectionEngine, cursors
from turnlog.projections.engine.cursors import Cursor
from turnlog.projections.engine.reading import UnreadableAt
from turnlog.projections.ports import Database

Start = Literal["end", "beginning"]

TICK_SECONDS = 0.4
"""With the time to read a page, an event reaches its consumer well within a second."""
_LANE = "consumers"
_LEASES_TO_WAIT = 2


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
        self._waiting: dict[str, tuple[Cursor | None, float]] = {}
        """By consumer, a cursor that waits for a worker with more types, and since when."""
        if both := {one.name for one in self.consumers} & {one.name for one in self.engine.projectors()}:
            raise ConfigurationError(f"A consumer and a read model are both named {min(both)}.")

    def make_cursors(self, runs_them: bool) -> None:
        """Make those that are missing, and store the types, before this process can commit an event. This blocks."""
        database = self.engine.database
        stored = cursors.survey(database) if self.consumers else {}
        for one in self.consumers:
            if (cursor := stored.get(one.name)) is None:
                cursors.create(database, one.name, one.types, at_the_end=one.starts_at_the_end)
            elif not covers(cursor.event_types, one.types):
                cursors.set_types(database, one.name, _both(cursor.event_types, one.types))
            elif runs_them and not covers(one.types, cursor.event_types):
                cursors.set_types(database, one.name, one.types)  # A worker that still takes more puts them back.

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
        with database.reading() as sql:
            head, stored = database.head(sql), cursors.every(sql)
        losses = database.losses
        read = cache(partial(cursors.next_events, database))  # Those that are abreast share one reading.
        found = []
        for delivery in idle:
            cursor = stored.get(delivery.consumer.name)
            if cursor is None or not self._has_the_types(delivery.consumer, cursor, head):
                continue
            if (after := delivery.resume_point(cursor, losses)) is None or after >= head:
                continue
            try:
                events, through = read(after, head, delivery.consumer.types, delivery.skipped)
                if events or delivery.passes_over(through):
                    found.append((delivery, Batch(cursor, head, events, through)))
            except UnreadableAt:
                found.append((delivery, Batch(cursor, head, [], after)))
        for name in {delivery.consumer.name for delivery in idle} - stored.keys() - self._dropped:
            self._dropped.add(name)
            get_logger().warning("consumer_has_no_cursor", consumer=name, advice="Make one with: turnlog migrate")
        return found

    def _has_the_types(self, consumer: Consumer, cursor: Cursor, head: int) -> bool:
        """In a rolling deploy the release that takes more types runs the consumer, or their events would be missed."""
        database, stored = self.engine.database, cursor.event_types
        if not covers(stored, consumer.types):
            cursors.set_types(database, cursor.name, _both(stored, consumer.types))
            return False
        if covers(consumer.types, stored):
            return True
        is_tended = cursor.worker or cursor.is_backing_off or not _has_events(database, cursor, head)
        seen, since = self._waiting.get(cursor.name, (None, 0.0))
        if is_tended or seen != cursor:
            self._waiting[cursor.name] = None if is_tended else cursor, time.monotonic()
        elif time.monotonic() - since > _LEASES_TO_WAIT * self.config.lease_seconds:  # That release has gone.
            cursors.set_types(database, cursor.name, consumer.types)
        return False


def _both(types: Collection[str] | None, others: Collection[str] | None) -> Collection[str] | None:
    return None if types is None or others is None else {*types, *others}


def _has_events(database: Database, cursor: Cursor, head: int) -> bool:
    try:
        return bool(cursors.next_events(database, cursor.position, head, cursor.event_types, (), limit=1)[0])
    except UnreadableAt:
        return True
