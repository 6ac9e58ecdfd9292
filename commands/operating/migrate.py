"""Making every table and view that an application needs, so that its service can run with data rights alone."""

import asyncio
from functools import partial

from turnlog.commands.operating.progress import checked_progress
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.consumers import Consumers
from turnlog.domain.content import Value
from turnlog.domain.errors import ConflictError, NotFoundError, ProjectorError
from turnlog.projections.engine import ProjectionEngine, cursors, generations, tables, views
from turnlog.projections.engine.building import LANE, AwaitedProgress, Progress
from turnlog.projections.engine.generations import AHEAD
from turnlog.projections.ports import Database, Projector

_PROGRESS_SECONDS = 0.5


class Migration(Value):
    changes: list[str]
    """What was made or moved, or with `check`, what would be."""
    notes: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """What an operator should know, such as what could not be tidied."""


async def migrate(
    engine: ProjectionEngine, consumers: Consumers, *, check: bool, progress: Progress | None
) -> Migration:
    """New read models are filled before a view moves to them. If it is cut off, it goes on from there."""
    database, report = engine.database, checked_progress(progress)
    call = partial(engine.call, lane=LANE)
    stored = await call(cursors.survey, database)
    changes = [f"the cursor of the consumer {one.name}" for one in consumers.consumers if one.name not in stored]
    lacks = {projector.name: await call(_lacks, database, projector) for projector in engine.projectors()}
    changes += [change for found in lacks.values() for change in found]
    notes = [note for projector in engine.projectors() for note in await call(_dropped_views, database, projector)]
    if check:
        return Migration(changes=changes, notes=notes)
    await call(consumers.make_cursors)
    for projector in engine.projectors():
        await call(tables.ensure_live, database, projector, AHEAD)
    undeployed = await call(_undeployed, engine)
    due = [projector for projector in engine.projectors() if lacks[projector.name] or projector in undeployed]
    if due:
        await _fill(engine, due, report)
    notes += [note for projector in engine.projectors() for note in await call(_take_views, database, projector)]
    return Migration(changes=changes, notes=notes + await call(tables.drop_retired, database))


async def follow_until_deployed(engine: ProjectionEngine) -> None:
    """Keep the views of the new release current, until one of its workers has taken over."""
    while waiting := [projector.name for projector in await engine.call(_undeployed, engine) if views.of(projector)]:
        await engine.catch_up(*waiting)
        await asyncio.sleep(_PROGRESS_SECONDS)


def _undeployed(engine: ProjectionEngine) -> list[Projector]:
    stored = generations.survey(engine.database)
    ahead = {(found.name, found.shape) for found in stored if found.state == "live" and found.worker == AHEAD}
    return [
        projector for projector in engine.projectors() if (projector.name, generations.shape_of(projector)) in ahead
    ]


def _take_views(database: Database, projector: Projector) -> list[str]:
    """Also drop those that it no longer has, and versions that failed before their deploy. Gives notes."""
    with database.reading() as sql:
        taken = [
            name
            for name in views.of(projector)
            if (held := views.holder(database, sql, name)) and held.shape != generations.shape_of(projector)
        ]
    views.patiently(projector, partial(views.settle, database, projector, lambda _: True))
    with database.writing() as sql:
        generations.lock(sql)
        if own := generations.intact(sql, projector):
            if taken:  # Whichever worker it names may be long gone. One that is not claims it again.
                generations.promote(sql, own, AHEAD)
            for name in views.taken_out(sql, projector, own):
                views.drop(database, sql, name)
    for found in generations.survey(database):
        if own and found.name == own.name and found.id != own.id and found.worker == AHEAD and found.error:
            generations.retire(database, found, if_idle=True)
    advice = "Until a worker of that version runs, it stands still except while this does: turnlog migrate --follow"
    return [f"The view {name} now shows version {projector.version}. {advice}" for name in taken]


def _dropped_views(database: Database, projector: Projector) -> list[str]:
    with database.reading() as sql:
        own = generations.intact(sql, projector)
        names = views.taken_out(sql, projector, own) if own else []
    advice = "A running release that reads it then fails."
    return [f"The view {name} is no longer in {projector.name}, so migrate drops it. {advice}" for name in names]


def _lacks(database: Database, projector: Projector) -> list[str]:
    with database.reading() as sql:
        own = generations.intact(sql, projector)
        names = views.astray(database, sql, projector, own) if own else list(views.of(projector))
        for name in names:
            views.check_free(database, sql, name)
    made = [] if own else [f"the tables of {projector.name}, version {projector.version}"]
    return made + [f"the view {name}, of version {projector.version}" for name in names]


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
    except ProjectorError as error:
        raise ProjectorError(f"{str(error).rstrip('.')}. See what to do with: turnlog status") from error
    finally:
        await cancel_all([filling])


async def drop(engine: ProjectionEngine, consumers: Consumers, name: str) -> None:
    """Remove what the database has of a read model or a consumer that the application no longer has."""
    is_projector = any(projector.name == name for projector in engine.projectors())
    is_consumer = any(consumer.name == name for consumer in consumers.consumers)

    def work(database: Database) -> None:
        own = [found for found in generations.survey(database) if found.name == name and not is_projector]
        had_a_cursor = not is_consumer and cursors.delete(database, name)
        if not own and not had_a_cursor:
            if is_projector or is_consumer:
                raise ConflictError(f"The application still has {name}. Take it out, and deploy that first.")
            raise NotFoundError(f"The database has no read model or consumer {name!r}. See them with: turnlog status")
        for generation in own:
            generations.retire(database, generation)
        notes = tables.drop_retired(database)
        if {found.id for found in own} & {found.id for found in generations.survey(database)}:
            raise ConflictError(" ".join(notes) or f"{name} is emptied, but only the schema's owner may drop it.")

    await engine.call(work, engine.database, lane=LANE)
