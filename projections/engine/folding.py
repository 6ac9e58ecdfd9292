"""Moving generations along the log, a page at a time. Live updates, rebuilds and checks all come through here."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from turnlog.domain.errors import StoreError, TurnlogError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.domain.text import scrub
from turnlog.projections.engine import generations
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Database, Projector

_SMALLEST_PAGE, _FIRST_PAGE, _LARGEST_PAGE = 50, 500, 4_000
_TRANSACTION_SECONDS = 0.4
"""What a page's transaction aims to stay under."""
_SQLITE_CPU_SECONDS = 0.04
"""Less on SQLite, where turns can't commit meanwhile. By the clock, a busy machine would get the costliest pages."""
_LONGEST_ERROR = 500


class ProjectorError(TurnlogError):
    """A projector raised, and stopped before that event."""

    code = "projector_failed"


class SkipMark(NamedTuple):
    """What one process knows: a generation that stands at `stored` needs nothing up to `clear`."""

    generation_id: str = ""
    stored: int = 0
    clear: int = 0

    def of(self, generation: Generation) -> int:
        """How far it has come. A crash of the database may have undone commits, which are not durable."""
        holds = generation.id == self.generation_id and generation.position >= self.stored
        return max(generation.position, self.clear if holds else 0)


class Fold:
    """A projector at work on one generation."""

    def __init__(self, database: Database, projector: Projector, generation: Generation) -> None:
        self.database = database
        self.projector = projector
        self.generation = generation
        """Its row, as last read or written."""
        self.position = generation.position
        """Ahead of the stored one where the events between are none of its concern."""
        self.page_size = _FIRST_PAGE
        self.idle = False
        """The last page held nothing for it."""
        self.worker: str | None = None
        """Set to claim the generation with the next commit."""
        self.overtaken = False
        """Someone else moved or retired the generation."""
        self.failure: BaseException | None = None

    @property
    def going(self) -> bool:
        return not self.overtaken and self.failure is None

    @property
    def skip_mark(self) -> SkipMark:
        return SkipMark(self.generation.id, self.generation.position, self.position)

    @property
    def trouble(self) -> str:
        stopped = self.generation
        return f"The projector {stopped.name} stopped at position {stopped.failed_at}, {stopped.error}"

    def resume(self, generation: Generation) -> None:
        """Go on from the stored row, and try again what failed."""
        self.generation, self.position = generation, self.skip_mark.of(generation)
        self.overtaken, self.failure = False, None

    def take(self, events: Sequence[Logged], through: int) -> None:
        """Fold `events`, which are all that it needs up to `through`."""
        self.idle = not events
        if not events:
            self.position = through
            return
        try:
            self._commit(events, through)
        except UnavailableError:
            self.page_size = _SMALLEST_PAGE  # PostgreSQL ends a transaction that keeps it waiting.
            raise
        except Exception as error:
            if len(events) == 1:
                culprit = events[0]
                self.stop(culprit.position, f"{culprit.event.type} {culprit.reference}", error)
                return
            half = len(events) // 2
            self.take(events[:half], events[half].position - 1)
            if self.going:
                self.take(events[half:], through)

    def save(self) -> None:
        """Store a position that has moved without a write."""
        if self.going and self.position > self.generation.position:
            self._commit((), self.position)

    def stop(self, position: int, event: str, error: Exception) -> None:
        message = scrub(f"{event}: {type(error).__name__}: {error}")[:_LONGEST_ERROR]
        if (self.generation.failed_at, self.generation.error) != (position, message):
            self._commit((), position - 1, message)
        if not self.overtaken:
            self.failure = error

    def _commit(self, events: Sequence[Logged], through: int, error: str | None = None) -> None:
        before = self.generation
        after = before._replace(
            position=through,
            worker=self.worker or before.worker,
            beat=generations.now(),
            error=error,
            failed_at=through + 1 if error else None,
        )
        with self.database.writing(durable=False) as sql:
            began, cpu = time.monotonic(), time.thread_time()
            # First, so that the row's lock keeps every other process out of these tables.
            if not sql.execute(
                "UPDATE {projections} SET position = ?, worker = ?, beat = ?, error = ?, failed_at = ?"
                " WHERE id = ? AND position = ? AND state != 'retired'",
                [through, after.worker, after.beat, after.error, after.failed_at, before.id, before.position],
            ):
                self.overtaken = True
                return
            if events:
                self.projector.apply(before.view(sql), events)
            share = (time.monotonic() - began) / _TRANSACTION_SECONDS
            if sql.dialect == "sqlite":
                share = max(share, (time.thread_time() - cpu) / _SQLITE_CPU_SECONDS)
        self.generation, self.position = after, through
        if share > 1:
            self.page_size = max(self.page_size * 2 // 3, _SMALLEST_PAGE)
        elif events and share < 0.5:
            self.page_size = min(self.page_size * 3 // 2, _LARGEST_PAGE)


class SharedPage(NamedTuple):
    """A part of the log, read once for several projectors that each fold it in a thread of their own."""

    after: int
    through: int
    events: list[Logged]

    def feed(self, fold: Fold) -> bool:
        """Give it one page. False where it stands elsewhere."""
        if not self.after <= fold.position < self.through:
            return False
        events, size = _share(fold, self.events), fold.page_size
        fold.take(events[:size], events[size].position - 1 if len(events) > size else self.through)
        return True


def read_shared_page(
    database: Database, projectors: Collection[Projector], after: int, until: int
) -> SharedPage | None:
    """None where it holds an event that can't be read, which each projector must then meet by itself."""
    events: list[Logged] = []
    through = after
    try:
        for _ in range(2):  # Only a second, empty page shows that the first was all.
            page = database.page(through, until, limit=_LARGEST_PAGE, types=_types(projectors))
            events += page
            through = page[-1].position if page else until
            if through == until:
                break
    except StoreError:
        return None
    return SharedPage(after, through, events)


def step(folds: Collection[Fold], until: int) -> bool:
    """Read one page for all the folds that are short of `until`, and say whether any still is."""
    behind = _behind(folds, until)
    if not behind:
        return False
    after = min(fold.position for fold in behind)
    limit = min(fold.page_size for fold in [fold for fold in behind if not fold.idle] or behind)
    try:
        page = behind[0].database.page(after, until, limit=limit, types=_types([fold.projector for fold in behind]))
    except StoreError:
        for fold in behind:
            _creep(fold, until, limit)
    else:
        through = page[-1].position if page else until
        for fold in behind:
            if fold.position < through:
                fold.take(page if len(behind) == 1 else _share(fold, page), through)
    return bool(_behind(folds, until))


def _behind(folds: Collection[Fold], until: int) -> list[Fold]:
    return [fold for fold in folds if fold.going and fold.position < until]


def _types(projectors: Collection[Projector]) -> frozenset[str] | None:
    wanted = [projector.types for projector in projectors]
    return None if None in wanted else frozenset().union(*(types or () for types in wanted))


def _share(fold: Fold, page: list[Logged]) -> list[Logged]:
    types, after = fold.projector.types, fold.position
    return [logged for logged in page if (types is None or logged.event.type in types) and logged.position > after]


def _creep(fold: Fold, until: int, limit: int) -> None:
    """A page holds an event that can't be read. Go up to it, and stop there only if this projector needs it."""
    while fold.going:
        try:
            page = fold.database.page(fold.position, until, limit=limit, types=fold.projector.types)
        except StoreError as error:
            if limit == 1:
                fold.stop(_first_unreadable(fold, until), "an event that can't be read", error)
            limit = max(limit // 2, 1)
        else:
            fold.take(page, page[-1].position if page else until)
            return


def _first_unreadable(fold: Fold, until: int) -> int:
    low, high = fold.position + 1, until
    while low < high:
        middle = (low + high) // 2
        try:
            fold.database.page(fold.position, middle, limit=1, types=fold.projector.types)
            low = middle + 1
        except StoreError:
            high = middle
    return low
