"""The catalog of read models. A *generation* is one set of a projector's tables, with its position in the log.

Queries read the `live` one. A rebuild fills a `building` one, and what it replaces is `retired` until it is dropped.
A projector's *shape* is a hash of its definition. Each shape has its own live generation, so two releases that overlap
in a deploy don't write to each other's tables.
"""

import hashlib
import inspect
import json
import re
import secrets
import time
from collections.abc import Collection
from typing import Literal, NamedTuple

from turnlog.domain.errors import ConfigurationError
from turnlog.domain.host_events import HostEvents
from turnlog.projections.ports import Database, Projector, Sql, Table

State = Literal["live", "building", "retired"]

# With its prefix and suffixes, an index's name must fit PostgreSQL's 63 bytes.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_CATALOG_LOCK = 0x7475726E6C6F6750
_ROWS_A_DELETE = 2_000
_CATALOG = """CREATE TABLE IF NOT EXISTS {projections} (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, version BIGINT NOT NULL, shape TEXT NOT NULL, state TEXT NOT NULL,
    tables TEXT NOT NULL, types TEXT NOT NULL, position BIGINT NOT NULL, worker TEXT, beat BIGINT NOT NULL,
    error TEXT, failed_at BIGINT)"""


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


def check(projector: Projector, host_events: HostEvents) -> None:
    if not isinstance(projector, Projector):
        raise ConfigurationError(f"A projector is an instance of a subclass of Projector, and {projector!r} is not.")
    label, tables = type(projector).__name__, getattr(projector, "tables", None)
    if not isinstance(getattr(projector, "name", None), str) or not projector.name.strip():
        raise ConfigurationError(f"The projector {label} needs a `name`.")
    if not isinstance(projector.version, int):
        raise ConfigurationError(f"The `version` of the projector {label} must be an integer.")
    host_events.check_types(f"the projector {label}", projector.types)
    if inspect.iscoroutinefunction(projector.apply):
        raise ConfigurationError(f"The projector {label} runs in a thread, so its `apply` can't be async.")
    if not hasattr(tables, "items") or not all(isinstance(table, Table) for table in projector.tables.values()):
        raise ConfigurationError(f"The projector {label} needs `tables`: a Table for each name.")
    for name, table in projector.tables.items():
        if isinstance(table.indexes, str):
            raise ConfigurationError(f"The `indexes` of the table {name} must be a tuple, such as ('(tenant_id)',).")
        if not _NAME.fullmatch(name):
            raise ConfigurationError(
                f"The projector {label} has a table {name!r}. Use up to 40 lower-case letters, digits and underscores."
            )


def shape_of(projector: Projector) -> str:
    """A hash of the version, tables and event types, so that a change rebuilds even if `version` was not raised."""
    tables = sorted((name, table.columns.split(), table.indexes) for name, table in projector.tables.items())
    return hashlib.sha256(json.dumps([projector.version, tables, _types(projector)]).encode()).hexdigest()[:16]


def _types(projector: Projector) -> list[str] | None:
    return None if projector.types is None else sorted(projector.types)


def every(sql: Sql) -> list[Generation]:
    return [Generation(*row) for row in sql.rows(f"{_SELECT} ORDER BY name, version, id")]


def by_id(sql: Sql, generation_id: str) -> Generation | None:
    rows = sql.rows(f"{_SELECT} WHERE id = ? AND state != 'retired'", [generation_id])
    return Generation(*rows[0]) if rows else None


def live(sql: Sql, name: str, shape: str) -> Generation | None:
    rows = sql.rows(f"{_SELECT} WHERE name = ? AND shape = ? AND state = 'live'", [name, shape])
    return Generation(*rows[0]) if rows else None


def survey(database: Database) -> list[Generation]:
    """All generations. It does not create the catalog if there is none."""
    with database.reading() as sql:
        return every(sql) if sql.exists("projections") else []


def ensure_live(database: Database, projector: Projector) -> Generation:
    """The live generation. An empty one is created if there is none, or if someone has dropped its tables."""

    def intact(sql: Sql) -> Generation | None:
        found = live(sql, projector.name, shape_of(projector)) if sql.exists("projections") else None
        return found if found and all(sql.exists(table) for table in found.table_names.values()) else None

    with database.reading() as sql:
        found = intact(sql)
    if found:
        return found
    with database.writing(durable=False) as sql:
        _lock(sql)
        return intact(sql) or _promote(sql, _create(sql, projector))


def begin(database: Database, projector: Projector) -> Generation:
    with database.writing(durable=False) as sql:
        _lock(sql)
        return _create(sql, projector)


def swap(database: Database, generation_id: str) -> bool:
    """Make a building generation the live one. Returns False if a sweep has retired it."""
    with database.writing() as sql:
        _lock(sql)
        found = by_id(sql, generation_id)
        if found:
            _promote(sql, found)
        return found is not None


def heartbeat(database: Database, generation_ids: Collection[str]) -> None:
    for generation_id in generation_ids:
        with database.writing(durable=False) as sql:
            sql.execute("UPDATE {projections} SET beat = ? WHERE id = ?", [now(), generation_id])


def retire(database: Database, generation: Generation, *, if_idle: bool = False) -> None:
    """Mark a generation to be dropped. With `if_idle`, only if it has had no heartbeat since it was read."""
    with database.writing(durable=False) as sql:
        _lock(sql)
        sql.execute(
            "UPDATE {projections} SET state = 'retired' WHERE id = ? AND state = ?" + " AND beat = ?" * if_idle,
            [generation.id, generation.state, *[generation.beat] * if_idle],
        )


def drop_retired(database: Database) -> None:
    for generation in survey(database):
        if generation.state != "retired":
            continue
        for table in generation.table_names.values():
            while _delete_some(database, table):
                time.sleep(0.005)  # Writers in other processes poll for the lock, so leave them a gap.
        with database.writing(durable=False) as sql:
            _lock(sql)
            for table in reversed(generation.table_names.values()):
                sql.execute(f"DROP TABLE IF EXISTS {{{table}}}")
            sql.execute("DELETE FROM {projections} WHERE id = ?", [generation.id])


def _delete_some(database: Database, table: str) -> bool:
    """SQLite has one writer, and dropping a large table at once would hold up every turn."""
    with database.writing(durable=False) as sql:
        if sql.dialect != "sqlite" or not sql.exists(table):
            return False
        statement = f"DELETE FROM {{{table}}} WHERE rowid IN (SELECT rowid FROM {{{table}}} LIMIT {_ROWS_A_DELETE})"
        return sql.execute(statement) == _ROWS_A_DELETE


def _lock(sql: Sql) -> None:
    """Serialise changes to the catalog, and create it if need be. SQLite already serialises its writers."""
    if sql.dialect == "postgresql":
        sql.rows(f"SELECT pg_advisory_xact_lock({_CATALOG_LOCK})")
    sql.execute(_CATALOG)


def _create(sql: Sql, projector: Projector) -> Generation:
    generation = Generation(
        id=secrets.token_hex(4),
        name=projector.name,
        version=projector.version,
        shape=shape_of(projector),
        state="building",
        tables=json.dumps(list(projector.tables)),
        types=json.dumps(_types(projector)),
        position=0,
        worker=None,
        beat=now(),
    )
    sql.insert("projections", Generation._fields, [generation])
    view = generation.view(sql)
    for name, table in projector.tables.items():
        view.execute(f"CREATE TABLE {{{name}}} ({table.columns})")
        for number, index in enumerate(table.indexes):
            columns = index if index.lstrip().startswith("(") else f"({index})"
            view.execute(f"CREATE INDEX {{{name}}}_{number} ON {{{name}}} {columns}")
    return generation


def _promote(sql: Sql, generation: Generation) -> Generation:
    sql.execute(
        "UPDATE {projections} SET state = CASE WHEN id = ? THEN 'live' ELSE 'retired' END"
        " WHERE id = ? OR (name = ? AND shape = ? AND state = 'live')",
        [generation.id, generation.id, generation.name, generation.shape],
    )
    return generation._replace(state="live")
