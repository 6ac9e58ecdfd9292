"""Making, emptying and dropping generations' tables. A role with data rights alone can only empty them."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from turnlog.domain.errors import ConflictError, ProjectorError, StoreError, TurnlogError, UnavailableError
from turnlog.projections.engine import generations, marks, views
from turnlog.projections.engine.failures import describe_error
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Database, Projector, Sql

NEEDS_OWNER = "This role may not make tables. As the schema's owner, run: turnlog migrate"
_ROWS_A_DELETE = 2_000


class TablesError(ProjectorError):
    """A read model's tables could not be made. The message holds nothing of any user's."""


def make_own_table(database: Database, sql: Sql, name: str, columns: str) -> None:
    """One of the engine's. Even IF NOT EXISTS would need the right to make tables."""
    if not sql.exists(name):
        sql.execute(f"CREATE TABLE {{{name}}} ({columns})")
        database.schema.share(sql, name)


def ensure_live(database: Database, projector: Projector, worker: str | None = None) -> Generation:
    """The live generation. An empty one is created if there is none, or if someone has dropped its tables.

    If that fails it raises `TablesError`, and leaves the cause in the catalog for `status`.
    """
    with database.reading() as sql:
        if found := generations.intact(sql, projector):
            return found

    def make(sql: Sql) -> Generation:
        found = generations.intact(sql, projector)
        return found or generations.promote(sql, _create(database, sql, projector, NEEDS_OWNER), worker)

    try:
        return _making(database, projector, make)
    except TablesError as error:
        with suppress(TurnlogError), database.writing(durable=False) as sql:
            generations.lock(sql)
            make_own_table(database, sql, "projections", generations.COLUMNS)
            if found := generations.intact(sql, projector):  # The schema's owner has made them meanwhile.
                return found
            _forget_unbuilt(sql, projector)
            unbuilt = _new(projector)._replace(state="unbuilt", tables="[]", error=str(error))
            sql.insert("projections", Generation._fields, [unbuilt])
        raise


def begin(database: Database, projector: Projector) -> Generation:
    """A `building` generation."""
    advice = "This role may not make tables, which a rebuild and a check both need. Run them as the schema's owner."
    return _making(database, projector, lambda sql: _create(database, sql, projector, advice))


def _making(database: Database, projector: Projector, make: Callable[[Sql], Generation]) -> Generation:
    try:
        with database.writing(durable=False) as sql:
            generations.lock(sql)
            return make(sql)
    except (StoreError, ConflictError) as error:
        raise TablesError(f"The tables of {projector.name} can't be made. {describe_error(error)}") from error


def _new(projector: Projector) -> Generation:
    return Generation(
        id=secrets.token_hex(4),
        name=projector.name,
        version=projector.version,
        shape=generations.shape_of(projector),
        state="building",
        tables=json.dumps(list(projector.tables)),
        types=json.dumps(generations.listed(projector.types)),
        position=0,
        worker=None,
        beat=generations.now(),
    )


def _create(database: Database, sql: Sql, projector: Projector, without_rights: str) -> Generation:
    if not database.schema.may_create(sql):
        raise TablesError(f"The tables of {projector.name} can't be made. {without_rights}")
    make_own_table(database, sql, "projections", generations.COLUMNS)
    _forget_unbuilt(sql, projector)
    generation = _new(projector)
    sql.insert("projections", Generation._fields, [generation])
    marks.write(sql, "obeyed", generation.id, database.head(sql))  # It will see only tombstones of what is erased.
    own = generation.view(sql)
    for name, table in projector.tables.items():
        own.execute(f"CREATE TABLE {{{name}}} ({table.columns})")
        database.schema.share(own, name)
        for number, index in enumerate(table.indexes):
            columns = index if index.lstrip().startswith("(") else f"({index})"
            own.execute(f"CREATE INDEX {{{name}}}_{number} ON {{{name}}} {columns}")
    return generation


def _forget_unbuilt(sql: Sql, projector: Projector) -> None:
    sql.execute("DELETE FROM {projections} WHERE name = ? AND state = 'unbuilt'", [projector.name])


def strangers(database: Database, sql: Sql, generation: Generation) -> list[str]:
    """The host's views and tables that refer to its tables, and would break if those were dropped."""
    names = [sql.table(table) for table in generation.table_names.values()]
    own = views.held_by(sql, generation.id)
    return [name for name in database.schema.dependents(sql, names) if name not in own]


def drop_retired(database: Database) -> list[str]:
    """One that can't be dropped is emptied, and keeps no other. Gives a sentence for each that the host holds on to.

    Raises the first error, at the end, if some rows could not be removed.
    """
    notes: list[str] = []
    errors: list[TurnlogError] = []
    for generation in generations.survey(database):
        if generation.state != "retired":
            continue
        try:
            for table in reversed(generation.table_names.values()):
                while _delete_some(database, table):
                    time.sleep(0.005)  # Writers in other processes poll for the lock, so leave them a gap.
            if (users := _drop(database, generation)) is None:
                continue
            if users:
                notes.append(f"Old tables of {generation.name} are empty, but {', '.join(users)} still refers to them.")
        except (StoreError, UnavailableError):
            pass  # Emptying needs fewer rights and weaker locks, and says what is wrong if it fails too.
        errors += _empty(database, generation)
    if errors:
        raise errors[0]
    return notes


def _drop(database: Database, generation: Generation) -> list[str] | None:
    """None once it has gone. Else what refers to it, which is nothing if this role just may not drop it."""
    with database.writing(durable=False) as sql:
        generations.lock(sql)
        schema, tables = database.schema, generation.table_names.values()
        own = views.held_by(sql, generation.id)
        users = strangers(database, sql, generation) + (schema.dependents(sql, own) if own else [])
        if users or not all(schema.may_drop(sql, table) for table in tables):
            return users
        for name in own:
            views.drop(database, sql, name)
        for table in reversed(tables):
            sql.execute(f"DROP TABLE IF EXISTS {{{table}}}")
        sql.execute("DELETE FROM {projections} WHERE id = ?", [generation.id])
        marks.clear(sql, generation.id)
    return None


def _empty(database: Database, generation: Generation) -> list[TurnlogError]:
    errors = []
    for table in reversed(generation.table_names.values()):
        try:
            with database.writing(durable=False) as sql:
                if sql.exists(table):
                    sql.execute(f"DELETE FROM {{{table}}}")
        except TurnlogError as error:
            errors.append(error)
    if generation.error:  # It may quote an event.
        with database.writing(durable=False) as sql:
            sql.execute("UPDATE {projections} SET error = NULL WHERE id = ?", [generation.id])
    return errors


def _delete_some(database: Database, table: str) -> bool:
    """SQLite has one writer, and dropping a large table at once would hold up every turn."""
    with database.writing(durable=False) as sql:
        if sql.dialect != "sqlite" or not sql.exists(table):
            return False
        statement = f"DELETE FROM {{{table}}} WHERE rowid IN (SELECT rowid FROM {{{table}}} LIMIT {_ROWS_A_DELETE})"
        return sql.execute(statement) == _ROWS_A_DELETE
