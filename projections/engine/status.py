"""How far behind the log each read model is."""

from collections.abc import Collection
from functools import partial
from typing import Literal

from turnlog.domain.content import Value
from turnlog.domain.errors import StoreError
from turnlog.projections.engine import generations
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
    """The position of the event at which it stopped."""


def measure(database: Database, projectors: Collection[Projector]) -> list[ProjectorStatus]:
    """Report on every generation in the database, and on those of `projectors` that have none yet. Writes nothing."""
    stored = [generation for generation in generations.survey(database) if generation.state != "retired"]
    head = database.head()
    found = []
    for generation in stored:
        status = _lag(database, generation.name, generation.version, generation.event_types, generation.position, head)
        if generation.error:
            failure = {"error": generation.error, "failed_at": generation.failed_at, "position": generation.position}
            status = status.model_copy(update={"state": "failed", **failure})
        elif generation.state == "building":
            status = status.model_copy(update={"state": "rebuilding"})
        found.append(status)
    begun = {(generation.name, generation.shape) for generation in stored if generation.state == "live"}
    found += [
        _lag(database, projector.name, projector.version, projector.types, 0, head)
        for projector in projectors
        if (projector.name, generations.shape_of(projector)) not in begun
    ]
    return sorted(found, key=lambda status: (status.name, status.version, status.state == "rebuilding"))


def _lag(
    database: Database, name: str, version: int, types: Collection[str] | None, position: int, head: int
) -> ProjectorStatus:
    behind = partial(ProjectorStatus, name=name, version=version, state="behind", position=position)
    try:
        needed = database.page(position, head, limit=1, types=types)
    except StoreError:
        return behind(lag_events=head - position)
    if not needed:
        return ProjectorStatus(name=name, version=version, state="ok", position=head)
    return behind(lag_events=head - needed[0].position + 1, lag_seconds=max(generations.now() - needed[0].at, 0) / 1e6)
