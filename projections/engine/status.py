"""How far behind the log each read model and each consumer is."""

from collections.abc import Collection
from typing import Any, Literal

from turnlog.domain.content import Value
from turnlog.projections.engine import cursors, generations, tables, views
from turnlog.projections.engine.generations import AHEAD, Generation
from turnlog.projections.engine.reading import UnreadableAt, next_events
from turnlog.projections.ports import Database, Projector


class ProjectorStatus(Value):
    name: str
    version: int
    state: Literal["ok", "behind", "failed", "rebuilding"]
    position: int
    lag_events: int = 0
    """The number of log positions from the first event that it still needs to the end of the log."""
    lag_seconds: float = 0.0
    """The age of that event."""
    error: str | None = None
    failed_at: int | None = None
    """The position of the event at which it stopped. None if its tables could not be made."""
    warning: str | None = None
    """What is wrong with its views."""
    is_spare: bool = False
    """It is another version than this application's, built ahead of a deploy that has not come."""


class ConsumerStatus(Value):
    name: str
    state: Literal["ok", "behind", "failed"]
    position: int
    """It has had every event up to here."""
    lag_events: int = 0
    lag_seconds: float = 0.0
    """Both as for a projector."""
    error: str | None = None
    """Why its last attempt failed."""
    failed_at: int | None = None
    attempts: int = 0
    """How often it has failed at that position."""
    worker: str | None = None


def measure(database: Database, projectors: Collection[Projector]) -> list[ProjectorStatus]:
    """Report on every generation in the database, and on those of `projectors` that have none yet. Writes nothing."""
    stored = [generation for generation in generations.survey(database) if generation.state != "retired"]
    head = database.head()
    own = {(projector.name, generations.shape_of(projector)): projector for projector in projectors}
    found = []
    for generation in stored:
        fields = _lag(database, generation.name, generation.event_types, generation.position, head)
        if generation.error:
            fields |= {"state": "failed", "position": generation.position}
            fields |= {"error": generation.error, "failed_at": generation.failed_at}
        elif generation.state == "building":
            fields["state"] = "rebuilding"
        if generation.state != "building" and (projector := own.pop((generation.name, generation.shape), None)):
            fields["warning"] = _of_views(database, projector, generation)
        elif generation.worker == AHEAD:
            fields["is_spare"] = any(
                other.name == generation.name and other.state == "live" and other.id != generation.id
                for other in stored
            )
        found.append(ProjectorStatus(name=generation.name, version=generation.version, **fields))
    with database.reading() as sql:
        may_create = not own or database.schema.may_create(sql)
    for projector in own.values():
        fields = _lag(database, projector.name, projector.types, 0, head)
        if not may_create:
            fields |= {"state": "failed", "error": f"It has no tables. {tables.NEEDS_OWNER}"}
        found.append(ProjectorStatus(name=projector.name, version=projector.version, **fields))
    return sorted(found, key=lambda status: (status.name, status.version, status.state == "rebuilding"))


def _of_views(database: Database, projector: Projector, generation: Generation) -> str | None:
    if generation.state != "live" or not views.of(projector):
        return None
    with database.reading() as sql:
        names = views.astray(database, sql, projector, generation, lambda _: generation.worker != AHEAD)
        held = views.holder(database, sql, names[0]) if names else None
    if held and held.version > projector.version:
        advice = "Only after a rollback, point it back with: turnlog migrate"
        return f"The view {', '.join(names)} shows the later version {held.version}. {advice}"
    advice = "Point it here with: turnlog migrate"
    return f"The view {', '.join(names)} is missing, or shows another version. {advice}" if names else None


def _lag(database: Database, name: str, types: Collection[str] | None, position: int, head: int) -> dict[str, Any]:
    try:
        needed, _ = next_events(database, position, head, types, database.skipped(name), 1)
    except UnreadableAt as unreadable:
        return _behind(position, head, unreadable.position, None)
    return _behind(position, head, needed[0].position, needed[0].at) if needed else {"state": "ok", "position": head}


def _behind(position: int, head: int, needed: int, at: int | None) -> dict[str, Any]:
    seconds = 0 if at is None else max(generations.now() - at, 0) / 1e6
    return {"state": "behind", "position": position, "lag_events": head - needed + 1, "lag_seconds": seconds}


def measure_consumers(database: Database, names: Collection[str]) -> list[ConsumerStatus]:
    """Report on every cursor in the database, and on those of `names` that have none. Writes nothing."""
    stored, head = cursors.survey(database).values(), database.head()
    missing = sorted({*names} - {cursor.name for cursor in stored})
    error = "It has no cursor, so it misses what is logged. Make one with: turnlog migrate"
    found = [ConsumerStatus(name=name, state="failed", position=0, error=error) for name in missing]
    for cursor in stored:
        position, fields = cursor.position, dict[str, Any](state="ok", position=head)
        try:
            types, skipped = cursor.releases.awaited, database.skipped(cursor.name)
            for first in cursors.next_events(database, position, head, types, skipped, cursor.earlier, 1)[0]:
                fields = _behind(position, head, first.position, first.at)
        except UnreadableAt as unreadable:
            fields = _behind(position, head, unreadable.position, None)
        if cursor.error:
            fields |= {"state": "failed", "position": position}
            fields |= {"error": cursor.error, "failed_at": cursor.failed_at, "attempts": cursor.attempts}
        found.append(ConsumerStatus(name=cursor.name, worker=cursor.worker, **fields))
    return found
