"""Rebuilding read models from the log, while turns run and queries read the old tables."""

import time
from collections.abc import Iterable
from functools import partial

from turnlog.commands.operating.progress import checked_progress
from turnlog.domain.content import Value
from turnlog.domain.errors import ConfigurationError, ConflictError, ProjectorError
from turnlog.projections.engine import ProjectionEngine, generations, swapping, sweeping, views
from turnlog.projections.engine.building import LANE, AwaitedProgress, Builder, Progress, building
from turnlog.projections.engine.folding import Fold
from turnlog.projections.ports import Database, Projector

_QUICK_ROUND_SECONDS = 0.25
"""Catching up stops after a round this quick: the next query can fold the little that the log gained meanwhile."""
_MOST_ROUNDS = 20


class Rebuilt(Value):
    names: list[str]
    position: int
    """The end of the log when they caught up."""
    seconds: float
    notes: tuple[str, ...] = ()
    """A sentence for each view that stays with another version."""


async def rebuild(engine: ProjectionEngine, names: Iterable[str] = (), progress: Progress | None = None) -> Rebuilt:
    """Rebuild these read models, or all. One that fails or is refused keeps its old tables, and the others go on."""
    began, report = time.monotonic(), checked_progress(progress)
    projectors, refused = engine.projectors(names), dict[str, Exception]()
    for projector in projectors:
        try:
            await engine.call(_check, engine.database, projector, lane=LANE)
        except (ConfigurationError, ConflictError) as error:
            refused[projector.name] = error
    await engine.call(sweeping.drop_killed_rebuilds, engine.database, lane=LANE)
    async with building(engine, [found for found in projectors if found.name not in refused]) as builder:
        waiting, head, settle = builder.folds, 0, partial(_settle, builder, refused, engine.serves)
        while waiting:
            head = await _catch_up(engine, builder, waiting, report)
            waiting = [fold for fold in waiting if not await engine.call(settle, fold, lane=LANE)]
    failed, refused = [fold for fold in builder.folds if fold.failure], refused | builder.unbuilt
    if failed or refused:
        trouble = [f"{name} was not rebuilt. {error}" for name, error in refused.items()]
        trouble += [f"{fold.error_message.rstrip('.')}. Its tables are as they were." for fold in failed]
        cause = failed[0].failure if failed else next(iter(refused.values()))
        raise ProjectorError(" ".join(trouble)) from cause
    notes = tuple(
        [note for found in projectors for note in await engine.call(_views_elsewhere, engine.database, found)]
    )
    seconds = time.monotonic() - began
    return Rebuilt(names=[found.name for found in projectors], position=head, seconds=seconds, notes=notes)


def _check(database: Database, projector: Projector) -> None:
    with database.reading() as sql:
        swapping.refuse_strangers(database, sql, projector)
        for name in views.of(projector):
            views.check_free(database, sql, name)


async def _catch_up(
    engine: ProjectionEngine, builder: Builder, folds: list[Fold], progress: AwaitedProgress | None
) -> int:
    for _ in range(_MOST_ROUNDS):
        began, head = time.monotonic(), await engine.call(engine.database.head)
        await builder.fill(folds, head, progress)
        if time.monotonic() - began < _QUICK_ROUND_SECONDS:
            break
    return head


def _settle(builder: Builder, refused: dict[str, Exception], serves: bool, fold: Fold) -> bool:
    """Swap its tables in, unless it failed. False where they need more filling."""
    try:
        if views.patiently(fold.projector, partial(swapping.swap, fold, serves=serves)) or fold.failure:
            return True
    except (ConfigurationError, ConflictError) as error:
        refused[fold.projector.name] = error
        return True
    builder.recover(fold)
    return False


def _views_elsewhere(database: Database, projector: Projector) -> list[str]:
    with database.reading() as sql:
        own = generations.intact(sql, projector) if views.of(projector) else None
        names = views.astray(database, sql, projector, own) if own else []
    advice = "It moves when a worker of this version starts, or with: turnlog migrate"
    return [f"The view {name} stays with the version that is running. {advice}" for name in names]
