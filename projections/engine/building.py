"""Filling new generations beside the live ones, for a rebuild or a check."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence

from turnlog.domain.errors import ConflictError, TurnlogError
from turnlog.projections.engine import generations, tables
from turnlog.projections.engine.folding import Fold, step
from turnlog.projections.engine.live import ProjectionEngine
from turnlog.projections.engine.stillness import BEAT_SECONDS
from turnlog.projections.ports import Database, Projector

Progress = Callable[[int, int], object]
"""Called with the position reached and the position to reach. It may be async."""
AwaitedProgress = Callable[[int, int], Awaitable[object]]

LANE = "building"
_MOST_RESTARTS = 5


class Builder:
    """Fills a new generation for each projector. Call its blocking methods through `engine.call`, in `LANE`."""

    def __init__(self, engine: ProjectionEngine) -> None:
        self._engine = engine
        self._database: Database = engine.database
        self._restarts = 0
        self.folds: list[Fold] = []
        self.unbuilt: dict[str, Exception] = {}
        """By name, why a projector got no tables. The others go on."""

    async def fill(self, folds: Collection[Fold], until: int, progress: AwaitedProgress | None = None) -> None:
        """Advance each fold to `until`, or to the event on which it fails."""
        more = True
        while more:
            more = await self._engine.call(self._step, folds, until, lane=LANE)
            if progress:
                await progress(min((fold.position for fold in folds if fold.can_continue), default=until), until)

    def begin(self, projectors: Sequence[Projector]) -> None:
        self._database.head()  # It finds an earlier loss of commits, which would otherwise void these folds.
        for projector in projectors:
            try:
                generation = tables.begin(self._database, projector)
            except tables.TablesError as error:
                self.unbuilt[projector.name] = error
                continue
            self.folds.append(
                Fold(self._database, projector, generation, self._database.losses, self._engine.host_events)
            )
        if self.unbuilt and not self.folds:
            raise next(iter(self.unbuilt.values()))

    def recover(self, fold: Fold) -> None:
        """Resume from the stored position after a lost commit, or start again if a sweep dropped the generation."""
        self._restarts += 1
        if self._restarts > _MOST_RESTARTS * len(self.folds):
            raise ConflictError(f"Other processes kept dropping the new tables of {fold.projector.name}. Try again.")
        with self._database.reading() as sql:
            stored = generations.by_id(sql, fold.generation.id)
        fold.resume(stored or tables.begin(self._database, fold.projector))

    def discard(self) -> None:
        """Drop the new generations that were not swapped in, and the old ones that were replaced."""
        for fold in self.folds:
            generations.retire(self._database, fold.generation)
        tables.drop_retired(self._database)

    async def heartbeat(self) -> None:
        """Keep marking the generations as alive, so that no sweep drops them."""
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            ids = [fold.generation.id for fold in self.folds]
            with contextlib.suppress(TurnlogError):  # `fill` will hit the same error, and report it.
                await self._engine.call(generations.heartbeat, self._database, ids, lane="beat")

    def _step(self, folds: Collection[Fold], until: int) -> bool:
        for fold in folds:
            if fold.overtaken:
                self.recover(fold)
        return step(folds, until) or any(fold.overtaken for fold in folds)


@contextlib.asynccontextmanager
async def building(engine: ProjectionEngine, projectors: Sequence[Projector]) -> AsyncIterator[Builder]:
    builder = Builder(engine)
    heartbeat = asyncio.create_task(builder.heartbeat())
    try:
        await engine.call(builder.begin, projectors, lane=LANE)
        yield builder
    finally:
        heartbeat.cancel()
        with contextlib.suppress(TurnlogError):  # If this fails, a later sweep drops the tables.
            await engine.call(builder.discard, lane=LANE)
