"""Getting erased content out of the generations that don't come to the `erased` event by themselves."""

from collections.abc import Callable, Collection, Sequence

from turnlog.domain.errors import StoreError, UnavailableError
from turnlog.domain.events.base import Logged
from turnlog.domain.events.erasure import ErasedEvent, TombstoneEvent
from turnlog.projections.engine import generations, marks, tables, views
from turnlog.projections.engine.failures import ERASED_SINCE
from turnlog.projections.engine.generations import AHEAD, Generation
from turnlog.projections.engine.stillness import standing_still
from turnlog.projections.ports import Database, Projector, Sql

_ERASED = {ErasedEvent.type}
_KINDS = {"building": "rebuild", "live": "projector"}


def has_erasure(database: Database, after: int, until: int, sql: Sql | None = None) -> bool:
    """Whether an `erased` event stands in this part of the log. One that can't be read counts."""
    try:
        return bool(database.page(after, until, limit=1, types=_ERASED, sql=sql))
    except StoreError:
        return True


def is_unerased(database: Database, sql: Sql, generation: Generation, head: int) -> bool:
    """Whether it has yet to obey an erasure up to `head`. One that does not take `erased` says that it needn't."""
    types = generation.event_types
    if generation.state not in ("live", "building") or (types is not None and ErasedEvent.type not in types):
        return False
    return generation.position < head and has_erasure(database, obeyed_through(sql, generation), head, sql)


def obeyed_through(sql: Sql, generation: Generation) -> int:
    return max(generation.position, marks.read(sql, "obeyed", generation.id))


def is_withheld(sql: Sql, generation: Generation) -> bool:
    return marks.read(sql, "withheld", generation.id) > generation.position


def _unerased(database: Database, head: int) -> list[Generation]:
    with database.reading() as sql:
        stored = generations.every(sql) if sql.exists("projections") else []
        return [generation for generation in stored if is_unerased(database, sql, generation, head)]


class _NotRepeatable(Exception):
    pass


def obey_early(database: Database, stuck: Generation, apply: Callable[[Sql, Sequence[Logged]], None]) -> bool:
    """Give a stuck projector the erasures that it can't reach. Returns whether it should try its event again.

    It will get them again in their place, so this is kept only if a second go changes nothing.
    """
    head = database.head()
    with database.reading() as sql:
        if not is_unerased(database, sql, stuck, head):
            return False
        after = obeyed_through(sql, stuck)
    try:
        while page := database.page(after, head, limit=20, types=_ERASED):
            with database.writing(durable=False) as sql:
                touch = "UPDATE {projections} SET beat = ? WHERE id = ? AND state = 'live'"
                if not sql.execute(touch, [generations.now(), stuck.id]):
                    return False
                apply(stuck.view(sql), page)
                changed = database.schema.changed_rows(sql)
                apply(stuck.view(sql), page)
                if database.schema.changed_rows(sql) != changed:
                    raise _NotRepeatable
                _note_obeyed(sql, stuck, after := page[-1].position)
    except UnavailableError:
        raise
    except BaseException:  # Only the projector can raise `SystemExit` or the like in this thread.
        return start_over(database, stuck)
    return True  # Its error may quote a row that has just gone.


def start_over(database: Database, generation: Generation) -> bool:
    """Empty it, unless it has moved. Its tables, views and error stay, so this needs only data rights."""
    with database.writing(durable=False) as sql:
        statement = "UPDATE {projections} SET position = 0, beat = ? WHERE id = ? AND state = 'live' AND beat = ?"
        if not sql.execute(statement, [generations.now(), generation.id, generation.beat]):
            return False
        for table in reversed(generation.table_names.values()):
            if sql.exists(table):
                sql.execute(f"DELETE FROM {{{table}}}")
        _note_obeyed(sql, generation, database.head(sql))
    return True


def _note_obeyed(sql: Sql, generation: Generation, position: int) -> None:
    marks.write(sql, "obeyed", generation.id, position)
    if marks.read(sql, "withheld", generation.id) <= position:
        marks.clear(sql, generation.id, "withheld")


def enforce(database: Database, projectors: Collection[Projector], head: int, grace_seconds: float) -> list[str]:
    """Deal with each generation that is not on its way to an erasure. Gives a sentence for each that may hold some."""
    own = {projector.name: projector for projector in projectors}
    expire(database, grace_seconds)
    suspects = _unerased(database, head)

    def is_next_release(generation: Generation) -> bool:
        if generation.state != "live" or not generation.position or generation.error:
            return False
        if (ours := own.get(generation.name)) is None:
            return generation.worker == AHEAD
        is_other = generation.shape != generations.shape_of(ours)
        return generation.version > ours.version or (
            is_other and generation.version == ours.version and generation.worker == AHEAD
        )

    with database.reading() as sql:
        shown = {found.id for found in suspects if views.held_by(sql, found.id) and not is_withheld(sql, found)}

    def is_known_idle(generation: Generation) -> bool:
        is_unused = generation.worker == AHEAD and generation.id not in shown
        return generation.state == "live" and (is_unused or not generation.position)

    watched = [found for found in suspects if not is_known_idle(found)]
    # Emptying what a view shows is worth the wait for a worker that has just started to take over.
    has_had_a_worker = any(found.id in shown and found.worker not in (None, AHEAD) for found in watched)
    for generation in (*filter(is_known_idle, suspects), *standing_still(database, watched, long=has_had_a_worker)):
        if is_next_release(generation):
            _withhold(database, generation, head)
        elif generation.state == "building" or _is_left_behind(database, generation, own.get(generation.name)):
            generations.retire(database, generation, if_idle=True)
        else:
            start_over(database, generation)
    hide_erased_errors(database, "projections")
    tables.drop_retired(database)
    known = {generation.id for generation in suspects}  # An earlier release leaves no mark on one that began later.
    return [
        f"Version {found.version} of {found.name}, which was built ahead of its deploy, has yet to obey the erasure."
        f" It answers no query until then, and its rows are dropped after {grace_seconds:g} s (erasure_grace_seconds)."
        if is_next_release(found)
        else f"A {_KINDS[found.state]} of {found.name} has yet to come to the erasure."
        for found in _unerased(database, head)
        if found.id in known
    ]


def _is_left_behind(database: Database, generation: Generation, ours: Projector | None) -> bool:
    """Whether it is of an earlier release, and no view still shows it."""
    if ours is None or generation.shape == generations.shape_of(ours) or generation.version > ours.version:
        return False
    with database.reading() as sql:
        is_next = generation.worker == AHEAD and generation.version == ours.version
        return not is_next and not views.held_by(sql, generation.id)


def _withhold(database: Database, generation: Generation, head: int) -> None:
    with database.reading() as sql:
        after = last = max(obeyed_through(sql, generation), marks.read(sql, "withheld", generation.id))
    while page := database.page(last, head, limit=100, types=_ERASED):
        last = page[-1].position
    if last > after:
        with database.writing(durable=False) as sql:
            generations.lock(sql)
            marks.write(sql, "withheld", generation.id, max(last, marks.read(sql, "withheld", generation.id)))


def expire(database: Database, grace_seconds: float) -> None:
    """Empty the live generations that have stood before an erasure for this long."""
    head, long_ago = database.head(), generations.now() - grace_seconds * 1e6
    for generation in _unerased(database, head):
        with database.reading() as sql:
            after = obeyed_through(sql, generation)
        try:
            is_due = all(first.at < long_ago for first in database.page(after, head, limit=1, types=_ERASED))
        except StoreError:
            is_due = True
        if is_due and generation.state == "live" and standing_still(database, [generation]):
            start_over(database, generation)


def hide_erased_errors(database: Database, table: str) -> None:
    """An error in `projections` or `consumers` may quote the event at which it came."""
    with database.reading() as sql:
        statement = f"SELECT DISTINCT failed_at FROM {{{table}}} WHERE failed_at > 0 AND error != ?"
        positions = [row[0] for row in sql.rows(statement, [ERASED_SINCE])] if sql.exists(table) else []
    for position in positions:
        if database.page(position - 1, position, limit=1, types={TombstoneEvent.type}):
            with database.writing(durable=False) as sql:
                sql.execute(f"UPDATE {{{table}}} SET error = ? WHERE failed_at = ?", [ERASED_SINCE, position])
