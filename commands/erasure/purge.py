"""After the log has been rewritten: every other place that may hold what was erased."""

from typing import NamedTuple

from turnlog.commands.ports.store import Store
from turnlog.commands.services import Services
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.projections.engine import ProjectionEngine, generations


class Purged(NamedTuple):
    files_overwritten: bool
    pending: tuple[str, ...]


async def purge(services: Services, read_models: ProjectionEngine, *, vacuum: bool) -> Purged:
    """Each step is tried whatever became of the others, and doing them all again is harmless."""
    log, store = services.log, services.store
    services.forget_cached()
    pending: list[str] = []
    try:
        head = await log.call(store.head)
        # One that begins from here on finds only tombstones.
        suspects = {found.id for found in await log.call(generations.survey, store)}
        await read_models.obey_erasure()
        pending += await log.call(_lagging, store, suspects, head)
    except TurnlogError as error:
        pending.append(f"The read models have not come to the erasure yet. {error}")
    try:
        if services.relay:
            await services.relay.forget(())
    except TurnlogError as error:
        pending.append(str(error))
    overwritten = False
    try:
        overwritten = await log.call(store.scrub_files, rewrite=vacuum)
        if vacuum and not overwritten and await log.call(_is_sqlite, store):
            pending.append("Another program is reading the database, so its write-ahead file could not be emptied.")
    except TurnlogError as error:
        pending.append(f"The database file could not be rewritten. {error}")
    return Purged(overwritten and not pending, tuple(pending))


def _lagging(store: Store, suspects: set[str], head: int) -> list[str]:
    return [
        f"A {'rebuild' if found.state == 'building' else 'projector'} of {found.name} has yet to come to the erasure."
        for found in generations.survey(store)
        if found.id in suspects and (found.event_types is None or ErasedEvent.type in found.event_types)
        if found.state != "retired" and store.page(found.position, head, limit=1, types={ErasedEvent.type})
    ]


def _is_sqlite(store: Store) -> bool:
    with store.reading() as sql:
        return sql.dialect == "sqlite"
