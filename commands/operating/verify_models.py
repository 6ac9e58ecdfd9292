"""Comparing each live read model with a fresh fold of the log up to the same position."""

import math

from turnlog.domain.errors import ConflictError, ProjectorError, StoreError
from turnlog.projections.engine import ProjectionEngine, erasing, generations
from turnlog.projections.engine.building import LANE, AwaitedProgress, Builder, building
from turnlog.projections.engine.comparing import Digest, digests, odd_row
from turnlog.projections.engine.folding import Fold
from turnlog.projections.engine.generations import Generation

_TRIES = 10
_LONGEST_KEY = 80

_Side = tuple[Generation, dict[str, Digest]]


async def check_read_models(engine: ProjectionEngine, progress: AwaitedProgress | None) -> list[str]:
    problems: list[str] = []
    async with building(engine, engine.projectors()) as builder:
        await builder.fill(builder.folds, await engine.call(engine.database.head), progress)
        for fold in builder.folds:
            try:
                problems += await _check(engine, builder, fold)
            except ProjectorError as error:
                problems.append(str(error))
    return problems


async def _check(engine: ProjectionEngine, builder: Builder, fold: Fold) -> list[str]:
    name = fold.projector.name
    for _ in range(_TRIES):
        if fold.failure:
            raise ProjectorError(fold.error_message)
        await engine.catch_up(name)
        live = await engine.call(_digest, fold, True, lane=LANE)
        if live is None:
            continue
        if live[0].position > await engine.call(engine.database.head):
            return [f"The read model {name} is past the end of the log, which has lost events."]
        await builder.fill([fold], live[0].position)
        fresh = await engine.call(_digest, fold, False, lane=LANE)
        if fresh is None:
            await engine.call(builder.recover, fold, lane=LANE)
        elif fold.can_continue and (problems := await engine.call(_compare, fold, live, fresh, lane=LANE)) is not None:
            return problems
    raise ConflictError(f"Erasures or rebuilds kept changing the read model {name} while it was checked. Try again.")


def _digest(fold: Fold, of_live: bool) -> _Side | None:
    """None where the tables have gone meanwhile."""
    fresh, stored = fold.generation, None
    try:
        with fold.database.reading(math.inf) as sql:
            stored = generations.live(sql, fresh.name, fresh.shape) if of_live else generations.by_id(sql, fresh.id)
            return (stored, digests(sql, stored)) if stored else None
    except StoreError:
        with fold.database.reading() as sql:
            if stored is None or generations.by_id(sql, stored.id):
                raise
        return None


def _compare(fold: Fold, live: _Side, fresh: _Side) -> list[str] | None:
    """None where an erasure came between the two readings, so that the fresh fold may have met its tombstones."""
    database, name = fold.database, fold.projector.name
    differing = [table for table in live[1] if live[1][table] != fresh[1][table]]
    if differing and erasing.has_erasure(database, fold.position, database.head()):
        return None
    problems = []
    for table in differing:
        held, right = live[1][table], fresh[1][table]
        with database.reading(math.inf) as sql:
            row = odd_row(sql, table, (live[0], held), (fresh[0], right))
        counts = f", with {held.rows} rows where the log gives {right.rows}" if held.rows != right.rows else ""
        example = f", as in the row {repr(row[0])[:_LONGEST_KEY]}" if row else ""
        problems.append(
            f"The table {table} of the read model {name} differs from the log{counts}{example}."
            f" Mend it with: turnlog rebuild {name}"
        )
    return problems
