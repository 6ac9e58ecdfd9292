"""Advancing generations through the log, a page at a time. Live updates, rebuilds and checks all use this."""

import inspect
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, cast

from turnlog.domain.errors import ConfigurationError, StoreError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.domain.events.host import is_among
from turnlog.domain.host_events import HostEvents
from turnlog.domain.wording import a_type
from turnlog.projections.engine import generations
from turnlog.projections.engine.failures import UNREADABLE, describe_event, describe_failure
from turnlog.projections.engine.generations import AHEAD, Generation
from turnlog.projections.engine.reading import UnreadableAt, next_page
from turnlog.projections.ports import Database, Projector, Sql
from turnlog.projections.staged import StagedProjector, Write

_FIRST_PAGE, _LARGEST_PAGE = 500, 4_000
_TRANSACTION_SECONDS = 0.4
"""The page size adapts to keep a page's transaction shorter than this."""
_SQLITE_CPU_SECONDS = 0.04
"""A tighter limit for SQLite, where turns can't commit during the transaction.

It counts CPU time, since by wall time a busy machine would get the smallest pages, which cost the most per event.
"""


class SkipMark(NamedTuple):
    """Records in memory that the events from position `stored` to `skipped_to` are of no type that the projector needs.

    Skipping them writes nothing, so only this process knows that the generation is further than its stored position.
    """

    generation_id: str = ""
    stored: int = 0
    skipped_to: int = 0

    def position_of(self, generation: Generation) -> int:
        """The generation's real position. The mark is void if a database crash undid commits from before `stored`."""
        valid = generation.id == self.generation_id and generation.position >= self.stored
        return max(generation.position, self.skipped_to if valid else 0)


class Fold:
    """One projector's progress in applying the log to one generation."""

    def __init__(
        self, database: Database, projector: Projector, generation: Generation, losses: int, host_events: HostEvents
    ) -> None:
        """`losses` is the database's count from before anything was read for this fold."""
        self.database = database
        self._losses = losses
        self._host_events = host_events
        self.projector = projector
        self.generation = generation
        """Its catalog row, as last read or written."""
        self.position = generation.position
        """Ahead of the stored position when the events in between were skipped."""
        self.page_size = _FIRST_PAGE
        self.idle = False
        """The last page had no event for this projector."""
        self.worker: str | None = None
        """If set, the next commit claims the generation for this worker."""
        self.overtaken = False
        """Another process changed the generation's row, so the last commit was refused."""
        self.failure: BaseException | None = None
        self._skipped: set[int] | None = None
        """The positions that an operator has skipped, once they are read. A skip changes the catalog row."""

    @property
    def can_continue(self) -> bool:
        """Whether it can continue: it has neither failed nor been overtaken."""
        return not self.overtaken and self.failure is None

    @property
    def skip_mark(self) -> SkipMark:
        return SkipMark(self.generation.id, self.generation.position, self.position)

    @property
    def error_message(self) -> str:
        """The error message for a projector that has failed."""
        stopped = self.generation
        return f"The projector {stopped.name} stopped at position {stopped.failed_at}, {stopped.error}"

    def resume(self, generation: Generation) -> None:
        """Continue from the stored row. An event that failed will be tried again."""
        if generation != self.generation:
            self._skipped = None
        self.generation, self.position = generation, self.skip_mark.position_of(generation)
        self.overtaken, self.failure = False, None

    def take(self, events: Sequence[Logged], through: int) -> None:
        """Apply `events`, which are all that the projector needs up to position `through`.

        A page that fails is halved. That gets past one which is too much for a transaction, and if the projector
        raises, it commits everything before the event at fault, and stops there.
        """
        if events and self._skipped is None:
            self._skipped = self.database.skipped(self.projector.name)
        if skipped := self._skipped:
            events = [logged for logged in events if logged.position not in skipped]
        self.idle = not events
        if not events:
            before, self.position = self.position, through
            if any(before < position <= through for position in skipped or ()):
                self.save()  # So that whoever takes the skip back learns that a rebuild is needed.
        most = len(events)
        while events and self.can_continue:
            size = self.projector.portion(events[:most]) if isinstance(self.projector, StagedProjector) else most
            page, rest = events[:size], events[size:]
            try:
                self._commit(self._stage(page), rest[0].position - 1 if rest else through)
                events = rest
            except UnavailableError:
                most = self.page_size = max(len(page) // 2, 1)
                if len(page) == 1:
                    raise
                self._commit(None, self.position)  # If this fails too, the page is not to blame.
            except BaseException as error:  # Only the projector can raise `SystemExit` or the like in this thread.
                most = len(page) // 2
                if len(page) == 1 and self.is_skipped_now(page[0].position):
                    return self.take(rest, through)
                if len(page) == 1:
                    self.stop(page[0].position, describe_event(page[0]), error)
        return None

    def is_skipped_now(self, position: int) -> bool:
        self._skipped = self.database.skipped(self.projector.name)
        return position in self._skipped

    def save(self) -> None:
        """Store the position, if skipped events have moved it past the stored one, and claim what no worker runs."""
        claims = self.worker and self.generation.worker in (None, AHEAD)
        if self.can_continue and (claims or self.position > self.generation.position):
            self._commit(None, self.position)

    def stop(self, position: int, event: str, error: BaseException) -> None:
        """Record that the projector failed on the event at `position`."""
        message = describe_failure(event, error)
        if (self.generation.failed_at, self.generation.error) != (position, message):
            self._commit(None, position - 1, message)
        if not self.overtaken:
            self.failure = error

    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        apply(self.projector, self._host_events, sql, events)

    def _stage(self, events: Sequence[Logged]) -> Write:
        if not isinstance(self.projector, StagedProjector):
            return lambda sql: self.apply(sql, events)
        with self.database.reading() as sql:
            return self.projector.stage(self.generation.view(sql), events)

    def _commit(self, write: Write | None, through: int, error: str | None = None) -> None:
        before = self.generation
        after = before._replace(
            position=through,
            worker=self.worker or before.worker,
            beat=generations.now(),
        )
        if error or through >= (before.failed_at or 0):  # One that starts over has failed until it is past that event.
            after = after._replace(error=error, failed_at=through + 1 if error else None)
        with self.database.writing(durable=False) as sql:
            began, cpu = time.monotonic(), time.thread_time()
            self.database.head(sql)
            if self.database.losses != self._losses:
                raise UnavailableError("The database lost recent events while they were being read. Try again.")
            # Update the catalog row first: its lock keeps other processes from writing to these tables.
            if not sql.execute(
                "UPDATE {projections} SET position = ?, worker = ?, beat = ?, error = ?, failed_at = ?"
                " WHERE id = ? AND position = ? AND (state = 'building' OR (state = 'live' AND beat = ?))",
                [
                    through,
                    after.worker,
                    after.beat,
                    after.error,
                    after.failed_at,
                    before.id,
                    before.position,
                    before.beat,
                ],
            ):
                self.overtaken = True
                return
            if write:
                write(before.view(sql))
            budget_used = (time.monotonic() - began) / _TRANSACTION_SECONDS
            if sql.dialect == "sqlite":
                budget_used = max(budget_used, (time.thread_time() - cpu) / _SQLITE_CPU_SECONDS)
        self.generation, self.position = after, through
        if budget_used > 1:
            self.page_size = max(self.page_size * 2 // 3, 1)
        elif write and budget_used < 0.5:
            self.page_size = min(self.page_size * 3 // 2 + 1, _LARGEST_PAGE)


def is_hosts(projector: Projector) -> bool:
    return not type(projector).__module__.startswith("turnlog.")


def apply(projector: Projector, host_events: HostEvents, sql: Sql, events: Sequence[Logged]) -> None:
    if is_hosts(projector):
        # A page is shared with other projectors, and is tried again after a failure.
        events = [host_events.handed_out(logged) for logged in events]
    result = cast(Callable[..., object], projector.apply)(sql, events)
    if inspect.iscoroutine(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        raise ConfigurationError(f"`apply` gave {a_type(result)}, which nothing would run.")


class SharedPage(NamedTuple):
    """A page of the log that is read once for several projectors, each of which folds it in its own thread."""

    after: int
    through: int
    events: list[Logged]

    def feed(self, fold: Fold) -> bool:
        """Apply up to `fold.page_size` of the events. Returns False if the fold's position is outside this page."""
        if not self.after <= fold.position < self.through:
            return False
        events, size = _events_for(fold, self.events), fold.page_size
        fold.take(events[:size], events[size].position - 1 if len(events) > size else self.through)
        return True


def read_shared_page(
    database: Database, projectors: Collection[Projector], after: int, until: int
) -> SharedPage | None:
    """Returns None if an event can't be read. Each projector then reads alone, and fails only if it needs that one."""
    events: list[Logged] = []
    through = after
    try:
        for _ in range(2):  # A page may be cut short, so only an empty one proves that the range is done.
            page = database.page(through, until, limit=_LARGEST_PAGE, types=_types(projectors))
            events += page
            through = page[-1].position if page else until
            if through == until:
                break
    except StoreError:
        return None
    return SharedPage(after, through, events)


def step(folds: Collection[Fold], until: int) -> bool:
    """Read and apply one page for all the folds that are behind `until`. Returns whether any is still behind."""
    behind = _behind(folds, until)
    if not behind:
        return False
    after = min(fold.position for fold in behind)
    limit = min(fold.page_size for fold in [fold for fold in behind if not fold.idle] or behind)
    try:
        page = behind[0].database.page(after, until, limit=limit, types=_types([fold.projector for fold in behind]))
    except StoreError:
        for fold in behind:
            _step_to_unreadable(fold, until, limit)
    else:
        through = page[-1].position if page else until
        for fold in behind:
            if fold.position < through:
                fold.take(page if len(behind) == 1 else _events_for(fold, page), through)
    return bool(_behind(folds, until))


def _behind(folds: Collection[Fold], until: int) -> list[Fold]:
    return [fold for fold in folds if fold.can_continue and fold.position < until]


def _types(projectors: Collection[Projector]) -> frozenset[str] | None:
    wanted = [projector.types for projector in projectors]
    return None if None in wanted else frozenset().union(*(types or () for types in wanted))


def _events_for(fold: Fold, page: list[Logged]) -> list[Logged]:
    types, after = fold.projector.types, fold.position
    return [logged for logged in page if logged.position > after and is_among(logged.event, types)]


def _step_to_unreadable(fold: Fold, until: int, limit: int) -> None:
    """It fails on an unreadable event only if its projector needs that type."""
    try:
        fold.take(*next_page(fold.database, fold.position, until, limit, fold.projector.types, fold.is_skipped_now))
    except UnreadableAt as unreadable:
        fold.stop(unreadable.position, UNREADABLE, unreadable.error)
