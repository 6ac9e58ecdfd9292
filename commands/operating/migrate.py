"""Making every table and view that an application needs, so that its service can run with data rights alone."""

import asyncio
from functools import partial

from turnlog.commands.operating.progress import checked_progress
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.consumers import Consumers
from turnlog.domain.content import Value
from turnlog.domain.errors import ConflictError, NotFoundError
from turnlog.projections.engine import ProjectionEngine, cursors, generations, tables, views
from turnlog.projections.engine.building import LANE, AwaitedProgress, Progress
from turnlog.projections.engine.generations import AHEAD
from turnlog.projections.ports import Database, Projector

_PROGRESS_SECONDS = 0.5


class Migration(Value):
    changes: list[str]
    """What was made or moved, or with `check`, what would be."""
    notes: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """What it could not tidy."""


async def migrate(
    engine: ProjectionEngine, consumers: Consumers, *, check: bool, progress: Progress | None
) -> Migration:
    """New read models are filled before a view moves to them. If it is cut off, it goes on from there."""
    database, report = engine.database, checked_progress(progress)
    call = partial(engine.call, lane=LANE)
    stored = await call(cursors.survey, database)
    changes = [f"the cursor of the consumer {one.name}" for one in consumers.consumers if one.name not in stored]
    due: list[Projector] = []
    for projector in engine.projectors():
        lacks = await call(_lacks, database, projector)
        changes, due = changes + lacks, due + [projector] * bool(lacks)
    if check:
        return Migration(changes=changes)
    await call(consumers.make_cursors)
    for projector in due:
        await call(tables.ensure_live, database, projector, AHEAD)
    if due:
        await _fill(engine, due, report)
    for projector in due:
        await call(views.patiently, projector, partial(views.settle, database, projector, lambda _: True))
        await call(_retire_superseded, database, projector)
    return Migration(changes=changes, notes=await call(tables.drop_retired, database))


def _lacks(database: Database, projector: Projector) -> list[str]:
    with database.reading() as sql:
        own = generations.intact(sql, projector)
        names = views.astray(database, sql, projector, own) if own else list(views.of(projector))
        for name in names:
            views.check_free(database, sql, name)
    made = [] if own else [f"the tables of {projector.name}, version {projector.version}"]
    return made + [f"the view {name}" for name in names]


async def _fill(engine: ProjectionEngine, projectors: list[Projector], progress: AwaitedProgress | None) -> None:
    shapes = {(projector.name, generations.shape_of(projector)) for projector in projectors}
    head = await engine.call(engine.database.head)
    filling = asyncio.create_task(engine.catch_up(*(projector.name for projector in projectors)))
    try:
        while not (await asyncio.wait([filling], timeout=_PROGRESS_SECONDS))[0]:
            stored = await engine.call(generations.survey, engine.database)
            positions = [found.position for found in stored if (found.name, found.shape) in shapes]
            if progress:
                await progress(min([*positions, head]), head)
        await filling
    finally:
        await cancel_all([filling])


def _retire_superseded(database: Database, projector: Projector) -> None:
    """No sweep drops what was built ahead of a deploy, so one that never came is dropped by the next."""
    for found in generations.survey(database):
        is_other = found.name == projector.name and found.shape != generations.shape_of(projector)
        if is_other and found.worker == AHEAD and found.version == projector.version:
            generations.retire(database, found, if_idle=True)


async def drop(engine: ProjectionEngine, consumers: Consumers, name: str) -> None:
    """Remove what the database has of a read model or a consumer that the application no longer has."""
    if name in [one.name for one in engine.projectors()] + [one.name for one in consumers.consumers]:
        raise ConflictError(f"The application still has {name}. Take it out of the code, and deploy that first.")

    def work(database: Database) -> None:
        own = [generation for generation in generations.survey(database) if generation.name == name]
        if not own and not cursors.delete(database, name):
            raise NotFoundError(f"The database has no read model or consumer {name!r}. See them with: turnlog status")
        for generation in own:
            generations.retire(database, generation)
        notes = tables.drop_retired(database)
        if any(generation.name == name for generation in generations.survey(database)):
            raise ConflictError(
                " ".join(notes) or f"{name} is emptied, but only the schema's owner may drop its tables."
            )

    await engine.call(work, engine.database, lane=LANE)
