"""Reading the log for an operator, who must get past a damaged event and see it."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

from turnlog.commands.debugging.replay import check_types
from turnlog.commands.ports.admin import StoredRow
from turnlog.commands.ports.store import EventStore
from turnlog.domain.events.base import Logged
from turnlog.projections.engine import ProjectionEngine
from turnlog.projections.engine.reading import UnreadableAt, next_events

_PAGE = 1_000
_POLL_SECONDS = 0.2


class Damaged(NamedTuple):
    position: int
    row: StoredRow | None
    cause: str


async def browse(
    store: EventStore,
    engine: ProjectionEngine,
    after: int,
    until: int | None,
    types: Collection[str] | None,
    *,
    follow: bool = False,
) -> AsyncIterator[Logged | Damaged]:
    """Up to `until`, or else the log's end. With `follow` it then waits for more."""
    check_types(types)
    while True:
        head = await store.head() if until is None else until
        while after < head:
            try:
                events, after = await engine.call(next_events, engine.database, after, head, types, (), _PAGE)
            except UnreadableAt as unreadable:
                after = unreadable.position
                yield await _damaged(store, unreadable)
                continue
            for logged in events:
                yield logged
        if not follow:
            return
        await asyncio.sleep(_POLL_SECONDS)


async def _damaged(store: EventStore, found: UnreadableAt) -> Damaged:
    return Damaged(found.position, await store.admin.read(lambda rows: rows.row_at(found.position)), str(found.error))
