"""Dropping the generations that no process updates any more, and keeping each view on one that some process does."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from turnlog.domain.errors import ConfigurationError, ConflictError, StoreError
from turnlog.projections.engine import erasing, generations, tables, views
from turnlog.projections.engine.generations import AHEAD, Generation
from turnlog.projections.engine.stillness import standing_still
from turnlog.projections.ports import Database, Projector

GRACE_SECONDS = 3600.0
_DEAD_REBUILD_SECONDS = 60
_DEAD_RELEASE_SECONDS = 3600
_DEAD_AHEAD_SECONDS = 30 * 86_400
_FROZEN_VIEW_SECONDS = 30


def sweep(database: Database, projectors: Collection[Projector], grace_seconds: float = GRACE_SECONDS) -> list[str]:
    """Drop killed rebuilds, and other versions of these projectors that have ignored the log for an hour.

    Gives a sentence for each thing that an operator must see to.
    """
    erasing.expire(database, grace_seconds)  # First, since a receipt has promised it.
    own, notes = {projector.name: projector for projector in projectors}, tend_views(database, projectors)
    for generation in generations.survey(database):
        if _is_dead(database, generation, own.get(generation.name)):
            generations.retire(database, generation, if_idle=True)
    return notes + tables.drop_retired(database)


def _is_dead(database: Database, generation: Generation, ours: Projector | None) -> bool:
    if generation.state == "building":
        return _is_silent(generation, _DEAD_REBUILD_SECONDS)
    if ours is None or generation.state == "retired" or generation.shape == generations.shape_of(ours):
        return False
    if generation.state == "unbuilt":
        return _is_silent(generation, _DEAD_REBUILD_SECONDS)
    with database.reading() as sql:
        if not views.of(ours).keys().isdisjoint(views.held_by(sql, generation.id)):
            return False
    if generation.worker == AHEAD and generation.version >= ours.version:
        return _is_silent(generation, _DEAD_AHEAD_SECONDS)  # Its release may lack the right to make the tables again.
    return _ignores_the_log(database, generation, _DEAD_RELEASE_SECONDS, None)


def tend_views(database: Database, projectors: Collection[Projector]) -> list[str]:
    """Take each view back from a version that does not run, or from an earlier one."""
    head, notes = database.head(), []
    for projector in filter(views.of, projectors):
        with database.reading() as sql:
            ours = generations.intact(sql, projector)
            holders = {found for name in views.of(projector) if (found := views.holder(database, sql, name))}
            withheld = {found.id for found in holders if erasing.is_withheld(sql, found)}
        is_current = (
            ours and not ours.error and not _needs_older(database, ours, head, _FROZEN_VIEW_SECONDS, ours.event_types)
        )
        taken = {
            found.id
            for found in holders
            if found.id in withheld
            or found.version < projector.version
            or _ignores_the_log(database, found, _FROZEN_VIEW_SECONDS, found.event_types)
        }
        try:
            views.settle(database, projector, partial(_is_among, taken if is_current else set()))
        except (ConfigurationError, ConflictError, StoreError) as error:
            notes.append(str(error))
    return notes


def drop_killed_rebuilds(database: Database) -> None:
    building = [generation for generation in generations.survey(database) if generation.state == "building"]
    for generation in standing_still(database, building):
        generations.retire(database, generation, if_idle=True)
    with suppress(StoreError):  # What is left of an earlier rebuild is no reason to refuse this one.
        tables.drop_retired(database)


def _is_silent(generation: Generation, seconds: float) -> bool:
    return generation.beat < generations.now() - seconds * 1e6


def _ignores_the_log(database: Database, generation: Generation, seconds: float, types: list[str] | None) -> bool:
    return _is_silent(generation, seconds) and _needs_older(database, generation, database.head(), seconds, types)


def _needs_older(
    database: Database, generation: Generation, head: int, seconds: float, types: list[str] | None
) -> bool:
    """Whether an event of these types has been waiting for it for this long."""
    try:
        waiting = database.page(generation.position, head, limit=1, types=types)
    except StoreError:  # It can't get past that one.
        return True
    return bool(waiting) and waiting[0].at < generations.now() - seconds * 1e6


def _is_among(generation_ids: Collection[str], generation: Generation) -> bool:
    return generation.id in generation_ids
