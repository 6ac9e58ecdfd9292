"""Dropping the generations that no process updates any more."""

import time
from collections.abc import Callable, Collection

from turnlog.domain.errors import StoreError
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.projections.engine import generations
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Database, Projector

BEAT_SECONDS = 0.5
"""How often a rebuild writes a heartbeat."""
STILL_SECONDS = 2.5
"""A generation that does not change for this long counts as dead. If its owner is alive, it starts a new one."""
_DEAD_REBUILD_MICROSECONDS = 60 * 10**6
_DEAD_RELEASE_MICROSECONDS = 3600 * 10**6


def sweep(database: Database, projectors: Collection[Projector]) -> None:
    """Drop killed rebuilds, and other versions of these projectors that have ignored the log for an hour."""
    shapes = {projector.name: generations.shape_of(projector) for projector in projectors}
    for generation in generations.survey(database):
        if generation.state == "building":
            dead = generation.beat < generations.now() - _DEAD_REBUILD_MICROSECONDS
        else:
            other = generation.state == "live" and shapes.get(generation.name, generation.shape) != generation.shape
            dead = other and _ignores_the_log(database, generation)
        if dead:
            generations.retire(database, generation, if_idle=True)
    generations.drop_retired(database)


def drop_killed_rebuilds(database: Database) -> None:
    _drop_unless_moving(database, lambda generation: generation.state == "building")


def drop_unerased(database: Database, head: int) -> None:
    """Drop the generations that have not applied an erasure up to `head`, unless they are advancing towards it."""

    def unerased(generation: Generation) -> bool:
        types = generation.event_types
        if types is not None and ErasedEvent.type not in types and generation.error is None:
            return False
        return generation.position < head and has_erasure(database, generation.position, head)

    _drop_unless_moving(database, unerased)


def has_erasure(database: Database, after: int, until: int) -> bool:
    """Whether an `erased` event stands in this part of the log. One that can't be read counts."""
    try:
        return bool(database.page(after, until, limit=1, types={ErasedEvent.type}))
    except StoreError:
        return True


def _ignores_the_log(database: Database, generation: Generation) -> bool:
    long_ago = generations.now() - _DEAD_RELEASE_MICROSECONDS
    if generation.beat > long_ago:
        return False
    waiting = database.page(generation.position, database.head(), limit=1)
    return bool(waiting) and waiting[0].at < long_ago


def _drop_unless_moving(database: Database, suspect: Callable[[Generation], bool]) -> None:
    idle = {found for found in generations.survey(database) if found.state != "retired" and suspect(found)}
    deadline = time.monotonic() + STILL_SECONDS
    while any(found.error is None for found in idle) and time.monotonic() < deadline:
        time.sleep(0.1)
        idle &= set(generations.survey(database))
    for generation in idle:
        generations.retire(database, generation, if_idle=True)
    generations.drop_retired(database)
