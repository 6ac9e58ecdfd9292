"""Comparing each live read model with a fresh fold of the log up to the same position."""

import math
import shlex
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from turnlog.domain.errors import ConflictError, ProjectorError, StoreError, StoreTimeoutError
from turnlog.projections.engine import ProjectionEngine, erasing, generations
from turnlog.projections.engine.building import LANE, AwaitedProgress, Builder, building
from turnlog.projections.engine.comparing import Digest, digest, odd_row, rows_of
from turnlog.projections.engine.confining import StrayWriteError, confine
from turnlog.projections.engine.differences import Spool, TableDifference
from turnlog.projections.engine.folding import Fold, is_hosts
from turnlog.projections.engine.generations import Generation
from turnlog.projections.engine.matching import hold_the_same
from turnlog.projections.engine.reading import next_events
from turnlog.projections.ports import Projector

_TRIES = 10
_LONGEST_KEY = 80


class Finding(NamedTuple):
    problem: str
    difference: TableDifference | None = None


class _Side(NamedTuple):
    generation: Generation
    digests: dict[str, Digest]
    erased_through: int
    """It holds nothing that was erased up to this position."""


async def check_read_models(
    engine: ProjectionEngine, progress: AwaitedProgress | None, names: Sequence[str] = (), *, diff: bool = False
) -> list[Finding]:
    findings: list[Finding] = []
    async with _scratch(engine, engine.projectors(names)) as builder:
        await builder.fill(builder.folds, await engine.call(engine.database.head), progress)
        findings += [Finding(str(error)) for error in builder.unbuilt.values()]
        for fold in builder.folds:
            findings += await _Check(engine, builder, fold, diff=diff).run()
    return findings


@asynccontextmanager
async def _scratch(engine: ProjectionEngine, projectors: Sequence[Projector]) -> AsyncIterator[Builder]:
    async with building(engine, projectors) as builder:
        for fold in builder.folds:
            if is_hosts(fold.projector):
                confine(fold)
        yield builder


class _Check:
    """The check of one read model. Its live tables move on, so each try reads them once and folds up to there."""

    def __init__(self, engine: ProjectionEngine, builder: Builder, fold: Fold, *, diff: bool) -> None:
        self._engine, self._builder, self._fold, self._diff = engine, builder, fold, diff
        self._name = fold.projector.name
        self._furthest = fold
        """The fold that went towards the log's end, even if `_fold` had to start again."""
        self._stopped: ProjectorError | None = None
        """Why the live projector has failed."""
        self._live_failed_at: int | None = None
        self._to_copy: set[str] = set()
        """With `diff`, the tables that an earlier try found to differ."""

    async def run(self) -> list[Finding]:
        async with AsyncExitStack() as stack:
            for _ in range(_TRIES):
                spool = Spool() if self._to_copy else None
                try:
                    findings = await self._try(stack, spool)
                finally:
                    if spool:  # In the lane, since after a cancellation its thread may still be copying.
                        await self._engine.call(spool.close, lane=LANE)
                if findings is not None:
                    return [*map(Finding, self._failures()), *findings]
        raise ConflictError(
            f"Erasures or rebuilds kept changing the read model {self._name} while it was checked. Try again."
        )

    async def _try(self, stack: AsyncExitStack, spool: Spool | None) -> list[Finding] | None:
        """None where another try is needed."""
        engine, self._stopped = self._engine, None
        try:
            await engine.catch_up(self._name)
        except ProjectorError as error:
            self._stopped = error
        if not (self._stopped or self._to_copy or is_hosts(self._fold.projector)) and await self._is_plainly_right():
            return []
        live = await engine.call(_digest, self._fold, True, spool, self._to_copy, lane=LANE)
        if live is None:
            return None
        position, self._live_failed_at = live.generation.position, live.generation.failed_at
        if position > await engine.call(engine.database.head):
            lost = f"The read model {self._name} is past the end of the log, which has lost events."
            return [Finding(f"{lost} {self._remedy()}")]
        if await engine.call(_has_passed, self._fold, position, lane=LANE):
            if not self._stopped:
                return None  # A rebuild has just swapped in tables that are a little behind.
            self._builder = await stack.enter_async_context(_scratch(engine, [self._fold.projector]))
            self._fold = self._builder.folds[0]
        await self._builder.fill([self._fold], position)
        if self._fold.failure and self._fold.position < position:
            return []
        fresh = await engine.call(_digest, self._fold, False, spool, self._to_copy, lane=LANE)
        if fresh is None:
            await engine.call(self._builder.recover, self._fold, lane=LANE)
            return None
        return None if self._fold.overtaken else await engine.call(self._compare, live, fresh, spool, lane=LANE)

    async def _is_plainly_right(self) -> bool:
        """A short cut, for live tables that are right and stand still until the fresh fold has reached them."""
        engine, fold = self._engine, self._fold
        position = await engine.call(_live_position, fold, lane=LANE)
        if position is None or position > await engine.call(engine.database.head):
            return False
        if await engine.call(_has_passed, fold, position, lane=LANE):
            return False
        await self._builder.fill([fold], position)
        return fold.can_continue and await engine.call(_matches_live, fold, position, lane=LANE)

    def _compare(self, live: _Side, fresh: _Side, spool: Spool | None) -> list[Finding] | None:
        database = self._engine.database
        differing = [table for table in live.digests if live.digests[table] != fresh.digests[table]]
        # One side may have met the tombstones of an erasure that the other had yet to obey.
        agreed = max(self._fold.position, min(live.erased_through, fresh.erased_through))
        if differing and erasing.has_erasure(database, agreed, database.head()):
            if not self._stopped:
                return None
            unknown = f"The read model {self._name} stopped before an erasure, and may still hold what was erased."
            return [Finding(f"{unknown} Its tables can't be compared with the log. {self._remedy()}")]
        if self._diff and not self._to_copy.issuperset(differing):
            self._to_copy.update(differing)
            return None
        return [self._describe(table, live, fresh, spool) for table in differing]

    def _describe(self, table: str, live: _Side, fresh: _Side, spool: Spool | None) -> Finding:
        held, right, found = live.digests[table], fresh.digests[table], None
        if spool:
            found = spool.difference(self._name, table, live.generation.position)
            how = f", with {found.missing} missing, {found.extra} extra and {found.changed} changed rows"
        else:
            with self._engine.database.reading(math.inf) as sql:
                row = odd_row(sql, table, (live.generation, held), (fresh.generation, right))
            how = f", with {held.rows} rows where the log gives {right.rows}" if held.rows != right.rows else ""
            how += f", as in the row {repr(row[0])[:_LONGEST_KEY]}" if row else ""
        problem = f"The table {table} of the read model {self._name} differs from the log{how}. {self._remedy()}"
        return Finding(problem, found)

    def _failures(self) -> list[str]:
        """Why the live fold and the fresh one stopped. One fault that stops both is told once."""
        fresh = self._fold if self._fold.failure else self._furthest
        live = [str(self._stopped)] if self._stopped else []
        if isinstance(fresh.failure, StrayWriteError):
            return [
                *live,
                f"The projector {self._name} {fresh.failure}. The check undid that at position"
                f" {fresh.generation.failed_at}, and went no further. Every rebuild repeats such writes: keep to"
                " your own tables, join them through Table(view=…), or use a consumer.",
            ]
        if fresh.failure:
            return live if live and fresh.generation.failed_at == self._live_failed_at else [*live, fresh.error_message]
        if live and fresh.position >= (self._live_failed_at or math.inf):
            return [f"{live[0].rstrip('.')}. A fresh fold gets past that event. {self._remedy()}"]
        return live

    def _remedy(self) -> str:
        would_fail = self._fold.failure or self._furthest.failure
        lead = "Once the projector is fixed, mend" if would_fail else "Mend"
        return f"{lead} it with: turnlog rebuild {shlex.quote(self._name)}"


def _has_passed(fold: Fold, position: int) -> bool:
    """Whether it has applied an event after `position`. Skipping events of other types changes no table."""
    if fold.position <= position:
        return False
    skipped = fold.database.skipped(fold.projector.name)
    return bool(next_events(fold.database, position, fold.position, fold.projector.types, skipped, limit=1)[0])


def _live_position(fold: Fold) -> int | None:
    with fold.database.reading() as sql:
        live = generations.live(sql, fold.generation.name, fold.generation.shape)
    return live.position if live else None


def _matches_live(fold: Fold, position: int) -> bool:
    own = fold.generation
    # The digests meet the same fault and say what it is, and their pages each keep within a statement timeout.
    with suppress(StoreError, StoreTimeoutError), fold.database.reading(math.inf) as sql:
        live, fresh = generations.live(sql, own.name, own.shape), generations.by_id(sql, own.id)
        if live and fresh and (live.position, fresh.position) == (position, own.position):
            return hold_the_same(sql, live, fresh)
    return False


def _digest(fold: Fold, of_live: bool, spool: Spool | None, to_copy: Collection[str]) -> _Side | None:
    """Read one side in one snapshot. None where the tables have gone meanwhile."""
    fresh, stored = fold.generation, None
    try:
        with fold.database.reading(math.inf) as sql:
            stored = generations.live(sql, fresh.name, fresh.shape) if of_live else generations.by_id(sql, fresh.id)
            if stored is None:
                return None
            view, digests = stored.view(sql), {}
            for table in stored.table_names:
                rows = rows_of(view, table)
                if spool and table in to_copy:
                    rows = spool.copying(view, table, rows, of_live=of_live)
                digests[table] = digest(rows)
            return _Side(stored, digests, erasing.obeyed_through(sql, stored))
    except StoreError:
        with fold.database.reading() as sql:
            if stored is None or generations.by_id(sql, stored.id):
                raise
        return None
