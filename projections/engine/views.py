"""Names that outlast rebuilds. Each view shows one table of one generation, its *holder*."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from turnlog.domain.errors import ConfigurationError, ConflictError, StoreUnavailableError
from turnlog.projections.engine import generations, marks
from turnlog.projections.engine.generations import Generation
from turnlog.projections.ports import Database, Projector, Sql

T = TypeVar("T")
MayTake = Callable[[Generation], bool]
"""Whether to take a view from this other generation, which is live."""

PATIENCE_SECONDS = 60.0
_PAUSE_SECONDS = 0.3
_KEY = "view "


def of(projector: Projector) -> dict[str, str]:
    """Its tables, by their views."""
    return {table.view: name for name, table in projector.tables.items() if table.view}


def held_by(sql: Sql, generation_id: str) -> list[str]:
    return [name for name, table in _shown(sql).items() if table.rpartition("_")[2] == generation_id]


def taken_out(sql: Sql, projector: Projector, generation: Generation) -> list[str]:
    """The views that show this generation, and that the projector no longer has."""
    return sorted({*held_by(sql, generation.id)} - of(projector).keys())


def holder(database: Database, sql: Sql, name: str) -> Generation | None:
    """None if the view is missing, or shows tables that are no longer live."""
    table = _shown(sql).get(name)
    if table is None or database.schema.kind_of(sql, name) != "view" or not sql.exists("projections"):
        return None
    return generations.by_id(sql, table.rpartition("_")[2])


def astray(
    database: Database, sql: Sql, projector: Projector, generation: Generation, may_take: MayTake = lambda _: True
) -> list[str]:
    """Its views that should show this generation, and don't."""
    shown, tables = _shown(sql) if of(projector) else {}, generation.table_names
    holders = {name: holder(database, sql, name) for name in of(projector)}
    return [
        name
        for name, found in holders.items()
        if found is None
        or (shown[name] != tables[of(projector)[name]] and (found.id == generation.id or may_take(found)))
    ]


def point(database: Database, sql: Sql, projector: Projector, generation: Generation, names: Collection[str]) -> None:
    """Call it with the catalog's lock held."""
    for name in names:
        check_free(database, sql, name)
        if not database.schema.may_create(sql):
            raise ConflictError(f"This role may not make the view {name}. As the schema's owner, run: turnlog migrate")
        table = generation.table_names[of(projector)[name]]
        withheld = f"SELECT CAST(value AS BIGINT) FROM {{meta}} WHERE name = '{marks.key('withheld', generation.id)}'"
        select = f"""SELECT * FROM {{{table}}} WHERE EXISTS (SELECT 1 FROM {{projections}}
            WHERE id = '{generation.id}' AND state != 'retired' AND position >= coalesce(({withheld}), 0))"""
        database.schema.define_view(sql, name, select)
        replace = "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        sql.insert("meta", ("name", "value"), [(_KEY + name, table)], replace)


def check_free(database: Database, sql: Sql, name: str) -> None:
    """Nothing that turnlog did not make is ever replaced."""
    kind = database.schema.kind_of(sql, name)
    if kind and (kind != "view" or name not in _shown(sql)):
        raise ConfigurationError(
            f"The database already has a {kind} {name}. Drop it, or give Table(view=) another name."
        )


def settle(database: Database, projector: Projector, may_take: MayTake) -> list[str]:
    """Point its views at its live generation, where they should be. Gives those that were moved or made."""

    def due(sql: Sql) -> tuple[Generation, list[str]] | None:
        own = generations.intact(sql, projector) if of(projector) else None
        return (own, names) if own and (names := astray(database, sql, projector, own, may_take)) else None

    with database.reading() as sql:
        if not due(sql):
            return []
    with database.writing() as sql:
        generations.lock(sql)
        if found := due(sql):
            point(database, sql, projector, *found)
        return found[1] if found else []


def drop(database: Database, sql: Sql, name: str) -> None:
    if database.schema.kind_of(sql, name) == "view":
        database.schema.drop_view(sql, name)
    sql.execute("DELETE FROM {meta} WHERE name = ?", [_KEY + name])


def patiently(projector: Projector, work: Callable[[], T]) -> T:
    """Replacing a view gives up at once while a transaction uses it, so as to hold up no reader. This tries again."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return work()
        except StoreUnavailableError as error:
            if not of(projector) or getattr(error.__cause__, "sqlstate", None) != "55P03":  # lock_not_available
                raise
            if time.monotonic() > deadline:
                names = ", ".join(of(projector))
                raise ConflictError(
                    f"A transaction has kept the view {names} in use for {PATIENCE_SECONDS:g} s. End it, and try again."
                ) from error
            time.sleep(_PAUSE_SECONDS)


def _shown(sql: Sql) -> dict[str, str]:
    found = sql.rows("SELECT name, value FROM {meta} WHERE name LIKE ?", [f"{_KEY}%"])
    return {name.removeprefix(_KEY): table for name, table in found}
