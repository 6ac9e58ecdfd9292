"""Reads and advances one projector's live generation in this process. Every call blocks."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from turnlog.domain.errors import ConfigurationError, ConflictError, StoreError, UnavailableError
from turnlog.domain.host_events import HostEvents
from turnlog.projections.engine import erasing, generations, tables, views
from turnlog.projections.engine.folding import Fold, SharedPage, SkipMark, step
from turnlog.projections.engine.generations import AHEAD, Generation
from turnlog.projections.ports import Database, Projector, Sql

T = TypeVar("T")

_SAVE_SECONDS = 2.0
"""How often to store a position that has moved only by skipping events."""
FAILOVER_SECONDS = 5.0
"""How long another worker's projector may be stalled behind the log before this worker takes it over."""
_RETRY_SECONDS = 10.0


class Follower:
    def __init__(
        self,
        database: Database,
        projector: Projector,
        host_events: HostEvents,
        losses: int = 0,
        *,
        serves: bool = False,
    ) -> None:
        """`serves`: this process is a worker, so the projector's views are to show its version."""
        self._serves = serves
        self._views_are_due = bool(views.of(projector))
        self._tables_failed_at = -math.inf
        self._host_events = host_events
        self.database = database
        self.projector = projector
        self.shape = generations.shape_of(projector)
        self.losses = losses
        """It serves only while the database's count is this."""
        self.fold: Fold | None = None
        self.page_basis: Generation | None = None
        """The catalog row from before the shared page was read. If an erasure has changed it, the page is stale."""
        self._skip_mark = SkipMark()
        self._saved = time.monotonic()
        self._stalled: tuple[Generation, float] | None = None
        """The catalog row of a failed or another worker's generation, and since when it has not changed."""

    def read(self, head: int, read: Callable[[Sql], T], seconds: float | None) -> tuple[T] | None:
        """Call `read` and return its result in a tuple, or return None if the tables are behind `head`."""
        if self._skip_mark == SkipMark():  # Before the first `advance`, the catalog may not exist.
            return None
        generation = None
        try:
            with self.database.reading(seconds) as sql:
                generation = generations.live(sql, self.projector.name, self.shape)
                if generation is None or self._skip_mark.position_of(generation) < head:
                    return None
                return (read(generation.view(sql)),)
        except UnavailableError:
            raise
        except Exception:
            # On PostgreSQL, a rebuild can drop the old tables after this transaction began but before it read them.
            if generation is None or tables.ensure_live(self.database, self.projector).id != generation.id:
                self._skip_mark = SkipMark()
                return None
            raise

    def read_stale(self, head: int, read: Callable[[Sql], T], seconds: float | None) -> tuple[T] | None:
        """`read`, however far behind the tables are. None if there are none, or if they hold something erased."""
        with self.database.reading(seconds) as sql:
            generation = generations.intact(sql, self.projector)
            if generation is None or erasing.is_unerased(self.database, sql, generation, head):
                return None
            return (read(generation.view(sql)),)

    def advance(self, until: int, worker: str | None, shared_page: SharedPage | None) -> bool:
        """Fold at most one page, and return whether there is more. A `worker` claims the generation."""
        fold = self._resumed()
        fold.worker = worker
        if shared_page and fold.generation != self.page_basis:
            shared_page = None if erasing.has_erasure(self.database, until, self.database.head()) else shared_page
        more = (
            (fold.can_continue and fold.position < until)
            if shared_page and shared_page.feed(fold)
            else step([fold], until)
        )
        self.page_basis = fold.generation if shared_page else None
        if not more and (
            self._is_save_due() or fold.generation.error or (fold.generation.worker in (None, AHEAD) and worker)
        ):
            fold.save()
            self._saved = time.monotonic()
        if fold.failure and tables.ensure_live(self.database, self.projector).id != fold.generation.id:
            return True
        self._skip_mark = fold.skip_mark
        if fold.failure and erasing.obey_early(self.database, fold.generation, fold.apply):
            return True
        if self._views_are_due and not more and not fold.overtaken:
            self._views_are_due = False
            with suppress(ConfigurationError, ConflictError, StoreError, UnavailableError):  # The sweep reports it.
                takes = self._serves and not fold.failure
                views.settle(
                    self.database, self.projector, lambda held: takes and held.version <= self.projector.version
                )
        return more or fold.overtaken

    def position(self, stored: Generation | None) -> int:
        return self._skip_mark.position_of(stored) if stored else 0

    def is_due(self, stored: Generation | None, head: int, worker: str) -> bool:
        """Whether this worker's background loop should advance the projector now."""
        if stored is None:
            return (head > 0 or self._views_are_due) and time.monotonic() - self._tables_failed_at > _RETRY_SECONDS
        if (self._views_are_due and stored.position >= head) or (stored.worker in (None, AHEAD) and not stored.error):
            return True
        if stored.position >= head:
            self._stalled = None
            return False
        if stored.error is None and stored.worker == worker:
            return self._skip_mark.position_of(stored) < head or self._is_save_due()
        if self._stalled is None or self._stalled[0] != stored:
            self._stalled = (stored, time.monotonic())
        if time.monotonic() - self._stalled[1] < (_RETRY_SECONDS if stored.error else FAILOVER_SECONDS):
            return False
        self._stalled = None
        return True

    def _is_save_due(self) -> bool:
        return time.monotonic() - self._saved > _SAVE_SECONDS

    def _resumed(self) -> Fold:
        stored = None
        if self.fold is not None:
            with suppress(StoreError), self.database.reading() as sql:  # Someone may have dropped the catalog.
                stored = generations.live(sql, self.projector.name, self.shape)
        try:
            stored = stored or tables.ensure_live(self.database, self.projector)
        except tables.TablesError:
            self._tables_failed_at = time.monotonic()
            raise
        self.fold = self.fold or Fold(self.database, self.projector, stored, self.losses, self._host_events)
        self.fold.resume(stored)
        return self.fold
