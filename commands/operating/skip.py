"""Getting a projector or a consumer past an event, and moving a consumer."""

from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from turnlog.commands.ports.admin import ERASED, Rows, StoredRow
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.content import Value
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import Logged, reference
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.events.host import covers
from turnlog.domain.events.skip import EventSkippedEvent
from turnlog.domain.owner import check_name
from turnlog.domain.skip import Skip
from turnlog.projections.engine import ProjectionEngine, cursors, generations
from turnlog.projections.engine.reading import UnreadableAt
from turnlog.projections.ports import Database


class Skipped(Value):
    name: str
    position: int
    reference: str
    type: str
    is_consumer: bool
    was_passed: bool
    """It is already past the event. A read model then needs a rebuild, and a consumer is not affected."""


class Moved(Value):
    name: str
    position: int
    """Of the next event that the consumer looks at."""
    passed_erasure: int | None
    """The position of the first `erased` event that it takes and will now never get."""


async def skip(
    store: EventStore,
    repository: Repository,
    engine: ProjectionEngine,
    name: str,
    position: int,
    reason: str,
    undo: bool,
) -> Skipped:
    """Saying the same again logs nothing."""
    if not check_name("The reason", reason).strip():
        raise InvalidInputError("The reason is blank.")
    database = engine.database
    is_consumer, readers = await engine.call(_readers, engine, check_name("The name", name))
    row = await store.admin.read(lambda rows: _row_at(rows, position))
    kind = row.topic.rpartition(":")[2]
    if not any(covers(types, [kind]) for types in readers):
        raise InvalidInputError(f"The event at position {position} is a {kind}, which {name} does not take.")
    if row.topic == ERASED and not is_consumer:
        raise InvalidInputError(f"Skipping an erasure would leave erased text in {name}. Mend its projector instead.")
    event = EventSkippedEvent(name=name, reference=reference(*row[:2]), reason=reason, undone=undo)
    is_new = (position in await engine.call(database.skipped, name)) == undo
    if is_new:
        await repository.save(Skip.of(new_id("sk"), event))
    was_passed = await engine.call(_tell_workers, database, name, position) and is_new
    about = {"name": name, "position": position, "reference": event.reference, "type": kind}
    return Skipped(**about, is_consumer=is_consumer, was_passed=was_passed)


def _readers(engine: ProjectionEngine, name: str) -> tuple[bool, list[Collection[str] | None]]:
    """Whether the name is only a consumer's, and the types of each version that has it."""
    consumers, stored = cursors.survey(engine.database), generations.survey(engine.database)
    models = [(found.name, found.event_types) for found in stored if found.state != "retired"]
    models += [(projector.name, generations.listed(projector.types)) for projector in engine.projectors()]
    of_models = [types for other, types in models if other == name]
    if not of_models and name not in consumers:
        known = ", ".join(sorted({*consumers, *dict(models)}))
        raise NotFoundError(f"No read model or consumer is named {name}. There are: {known}.")
    return not of_models, [*of_models, *(one.releases.taken for one in consumers.values() if one.name == name)]


def _row_at(rows: Rows, position: int) -> StoredRow:
    if type(position) is not int or not 0 < position < 2**62:
        raise InvalidInputError(f"A position is a whole number from 1, not {position!r}.")
    if (row := rows.row_at(position)) is None:
        raise NotFoundError(f"The log has no event at position {position}. It ends at {rows.head()}.")
    return row


def _tell_workers(database: Database, name: str, position: int) -> bool:
    """A changed row makes them read the skips again. Returns whether one is already past the position."""
    with database.writing() as sql:
        of_consumer = sql.exists("consumers") and cursors.note_skip(sql, name, position)
        return (sql.exists("projections") and generations.note_skip(sql, name, position)) or of_consumer


async def seek(engine: ProjectionEngine, name: str, position: int | Literal["beginning", "end"]) -> Moved:
    stored, head = await engine.call(lambda: (cursors.survey(engine.database), engine.database.head()))
    if name not in stored:
        raise NotFoundError(f"No consumer is named {name}. There are: {', '.join(stored) or 'none'}.")
    first = {"beginning": 1, "end": head + 1}.get(position) if isinstance(position, str) else position
    if type(first) is not int or not 0 <= first <= head + 1:
        raise InvalidInputError(f"A position is beginning, end or a number from 1 to {head + 1}, not {position!r}.")
    cursor, first, erasures = stored[name], max(first, 1), list[Logged]()
    if covers(cursor.releases.taken, [ErasedEvent.type]):
        with suppress(UnreadableAt):  # Getting past damage is one reason to seek.
            erasures, _ = await engine.call(
                cursors.next_events, engine.database, cursor.position, first - 1, [ErasedEvent.type], ()
            )
    await engine.call(cursors.move, engine.database, name, first - 1)
    if erasures:
        get_logger().warning("consumer_passed_erasure", consumer=name, position=erasures[0].position)
    return Moved(name=name, position=first, passed_erasure=erasures[0].position if erasures else None)
