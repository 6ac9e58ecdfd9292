"""One projector's live generation, as one process sees it. Every call blocks."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from turnlog.domain.errors import StoreError, UnavailableError
from turnlog.projections.engine import generations
from turnlog.projections.engine.folding import Fold, SharedPage, SkipMark, step
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Database, Projector, Sql

T = TypeVar("T")

_SAVE_SECONDS = 2.0
"""How often a position is stored that moved only past other projectors' events."""
FAILOVER_SECONDS = 5.0
"""How long another worker's projector may stand still behind the log before this one takes it."""
_RETRY_SECONDS = 10.0


class Follower:
    def __init__(self, database: Database, projector: Projector) -> None:
        self.database = database
        self.projector = projector
        self.shape = generations.shape_of(projector)
        self.fold: Fold | None = None
        self._skip_mark = SkipMark()
        self._saved = time.monotonic()
        self._standstill: tuple[Generation, float] | None = None

    def read(self, head: int, read: Callable[[Sql], T]) -> tuple[T] | None:
        """Call `read` if the tables hold everything up to `head`."""
        if self._skip_mark == SkipMark():  # The catalog itself may not be there yet.
            return None
        generation = None
        try:
            with self.database.reading() as sql:
                generation = generations.live(sql, self.projector.name, self.shape)
                if generation is None or self._skip_mark.of(generation) < head:
                    return None
                return (read(generation.view(sql)),)
        except UnavailableError:
            raise
        except Exception:
            # On PostgreSQL, a swap may drop the tables from under a transaction that has not touched them yet.
            if generation is None or generations.ensure_live(self.database, self.projector).id != generation.id:
                self._skip_mark = SkipMark()
                return None
            raise

    def advance(self, until: int, worker: str | None, shared_page: SharedPage | None) -> bool:
        """Fold up to one page, and say whether there is more to do. A `worker` claims the projector."""
        fold = self._resumed()
        fold.worker = worker
        more = (fold.going and fold.position < until) if shared_page and shared_page.feed(fold) else step([fold], until)
        if not more and self._is_unsaved():
            fold.save()
            self._saved = time.monotonic()
        if fold.failure and generations.ensure_live(self.database, self.projector).id != fold.generation.id:
            return True
        self._skip_mark = fold.skip_mark
        return more or fold.overtaken

    def position(self, stored: Generation | None) -> int:
        return self._skip_mark.of(stored) if stored else 0

    def is_due(self, stored: Generation | None, head: int, worker: str) -> bool:
        """Whether this worker's background loop is to advance it now."""
        if stored is not None and stored.position >= head:
            self._standstill = None
            return False
        if stored is None:
            return head > 0
        if stored.error is None and stored.worker in (None, worker):
            return self._skip_mark.of(stored) < head or self._is_unsaved()
        if self._standstill is None or self._standstill[0] != stored:
            self._standstill = (stored, time.monotonic())
        if time.monotonic() - self._standstill[1] < (_RETRY_SECONDS if stored.error else FAILOVER_SECONDS):
            return False
        self._standstill = None
        return True

    def _is_unsaved(self) -> bool:
        return time.monotonic() - self._saved > _SAVE_SECONDS

    def _resumed(self) -> Fold:
        stored = None
        if self.fold is not None:
            with suppress(StoreError), self.database.reading() as sql:  # Someone may have dropped the catalog.
                stored = generations.live(sql, self.projector.name, self.shape)
        stored = stored or generations.ensure_live(self.database, self.projector)
        self.fold = self.fold or Fold(self.database, self.projector, stored)
        self.fold.resume(stored)
        return self.fold
