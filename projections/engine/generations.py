"""The catalog of read models. A *generation* is one set of a projector's tables, with its position in the log.

Queries read the `live` one. A rebuild fills a `building` one, and what it replaces is `retired` until it is dropped.
An `unbuilt` one has no tables, and only says why they could not be made.
A projector's *shape* is a hash of its definition. Each shape has its own live generation, so two releases that overlap
in a deploy don't write to each other's tables.
"""

import hashlib
import json
import time
from collections.abc import Collection
from typing import Literal, NamedTuple

from turnlog.projections.ports import Database, Projector, Sql

State = Literal["live", "building", "retired", "unbuilt"]

AHEAD = "ahead"
"""As a generation's `worker`: it was built ahead of a deploy, and no worker has run it yet."""
COLUMNS = """id TEXT PRIMARY KEY, name TEXT NOT NULL, version BIGINT NOT NULL, shape TEXT NOT NULL, state TEXT NOT NULL,
    tables TEXT NOT NULL, types TEXT NOT NULL, position BIGINT NOT NULL, worker TEXT, beat BIGINT NOT NULL,
    error TEXT, failed_at BIGINT"""
_CATALOG_LOCK = 0x7475726E6C6F6750


class Generation(NamedTuple):
    id: str
    name: str
    version: int
    shape: str
    state: State
    tables: str
    """The tables' names, as JSON."""
    types: str
    """The event types, as JSON. With `tables`, it lets a process that lacks the projector report on it and drop it."""
    position: int
    worker: str | None
    beat: int
    """The last heartbeat or commit, in microseconds since 1970."""
    error: str | None = None
    failed_at: int | None = None

    @property
    def table_names(self) -> dict[str, str]:
        return {name: f"{name}_{self.id}" for name in json.loads(self.tables)}

    @property
    def event_types(self) -> list[str] | None:
        types: list[str] | None = json.loads(self.types)
        return types

    def view(self, sql: Sql) -> Sql:
        """The same transaction, in which each `{name}` is this generation's table."""
        return sql.renamed(self.table_names)


_SELECT = f"SELECT {', '.join(Generation._fields)} FROM {{projections}}"


def now() -> int:
    return time.time_ns() // 1000


def shape_of(projector: Projector) -> str:
    """A hash of the version, tables and event types, so that a change rebuilds even if `version` was not raised."""
    tables = sorted((name, table.columns.split(), table.indexes) for name, table in projector.tables.items())
    return hashlib.sha256(json.dumps([projector.version, tables, listed(projector.types)]).encode()).hexdigest()[:16]


def listed(types: Collection[str] | None) -> list[str] | None:
    return None if types is None else sorted(types)


def every(sql: Sql) -> list[Generation]:
    return [Generation(*row) for row in sql.rows(f"{_SELECT} ORDER BY name, version, id")]


def by_id(sql: Sql, generation_id: str) -> Generation | None:
    rows = sql.rows(f"{_SELECT} WHERE id = ? AND state != 'retired'", [generation_id])
    return Generation(*rows[0]) if rows else None


def live(sql: Sql, name: str, shape: str) -> Generation | None:
    rows = sql.rows(f"{_SELECT} WHERE name = ? AND shape = ? AND state = 'live'", [name, shape])
    return Generation(*rows[0]) if rows else None


def intact(sql: Sql, projector: Projector) -> Generation | None:
    """The live generation, unless someone has dropped the catalog or one of its tables."""
    found = live(sql, projector.name, shape_of(projector)) if sql.exists("projections") else None
    return found if found and all(sql.exists(table) for table in found.table_names.values()) else None


def survey(database: Database) -> list[Generation]:
    """All generations. It does not create the catalog if there is none."""
    with database.reading() as sql:
        return every(sql) if sql.exists("projections") else []


def heartbeat(database: Database, generation_ids: Collection[str]) -> None:
    for generation_id in generation_ids:
        with database.writing(durable=False) as sql:
            sql.execute("UPDATE {projections} SET beat = ? WHERE id = ? AND state = 'building'", [now(), generation_id])


def retire(database: Database, generation: Generation, *, if_idle: bool = False) -> None:
    """Mark a generation to be dropped. With `if_idle`, only if it has had no heartbeat since it was read."""
    with database.writing(durable=False) as sql:
        lock(sql)
        if sql.exists("projections"):
            sql.execute(
                "UPDATE {projections} SET state = 'retired' WHERE id = ? AND state = ?" + " AND beat = ?" * if_idle,
                [generation.id, generation.state, *[generation.beat] * if_idle],
            )


def promote(sql: Sql, generation: Generation, worker: str | None) -> Generation:
    sql.execute(
        "UPDATE {projections} SET state = 'retired' WHERE name = ? AND shape = ? AND state = 'live'",
        [generation.name, generation.shape],
    )
    sql.execute("UPDATE {projections} SET state = 'live', worker = ? WHERE id = ?", [worker, generation.id])
    return generation._replace(state="live", worker=worker)


def note_skip(sql: Sql, name: str, position: int) -> bool:
    """Returns whether a live generation is already past the position."""
    own = "WHERE name = ? AND state = 'live'"
    sql.execute(f"UPDATE {{projections}} SET error = NULL, failed_at = NULL {own} AND failed_at = ?", [name, position])
    found = sql.rows(f"UPDATE {{projections}} SET beat = ? {own} RETURNING position", [now(), name])
    return any(row[0] >= position for row in found)


def lock(sql: Sql) -> None:
    """Serialise changes to the catalog. SQLite already serialises its writers."""
    if sql.dialect == "postgresql":
        sql.rows(f"SELECT pg_advisory_xact_lock({_CATALOG_LOCK})")
        # Only a table's lock makes the session forget that a table, made while it waited, was missing.
        sql.rows("SELECT 1 FROM {meta} WHERE FALSE")
