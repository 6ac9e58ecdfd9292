"""Finds the tables that a PostgreSQL transaction has changed, by the locks that it keeps on them until it ends."""

import re
from collections.abc import Collection

from turnlog.adapters.store.postgres_connection import Connection
from turnlog.adapters.store.sql import split_at

_ENDING = re.compile(
    r"(?:^|;)\s*(?:COMMIT|END|ABORT|PREPARE\s+TRANSACTION|ROLLBACK(?!(?:\s+WORK|\s+TRANSACTION)?\s+TO\b))\b",
    re.IGNORECASE,
)
_LOCKED = """SELECT DISTINCT relation, EXISTS (SELECT FROM pg_class WHERE oid = relation) FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation'
        AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'SIReadLock')"""
# Tables, views and sequences that are not temporary. A column's sequence goes by the name of its table.
_LASTING = """SELECT c.oid, n.nspname, coalesce(owning.relname, c.relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_depend d ON c.relkind = 'S' AND d.objid = c.oid AND d.deptype IN ('a', 'i')
        AND d.classid = 'pg_class'::regclass AND d.refclassid = d.classid
    LEFT JOIN pg_class owning ON owning.oid = d.refobjid
    WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND c.relpersistence <> 't' AND n.nspname <> 'pg_catalog'"""


def ends_transaction(quoted: re.Pattern[str], statement: str) -> bool:
    bare = " ".join(piece for piece, is_quoted in split_at(quoted, statement) if not is_quoted)
    return _ENDING.search(bare) is not None


def begin_watching(connection: Connection) -> None:
    """A cursor keeps the catalog as it is now, and so the names of tables that get dropped. It is seldom read."""
    connection.run(f"DECLARE turnlog_before NO SCROLL CURSOR FOR {_LASTING}")


def changed_tables(connection: Connection, schema: str, allowed: Collection[str]) -> set[str]:
    """Those that are not among the `allowed` of `schema`."""
    connection.run("SET CONSTRAINTS ALL IMMEDIATE")  # A deferred trigger would otherwise write after this look.
    still_exists = dict(connection.run(_LOCKED).fetchall())
    found = connection.run(f"{_LASTING} AND c.oid = ANY($1::oid[])", [list(still_exists)]).fetchall()
    if dropped := {oid for oid, exists in still_exists.items() if not exists}:
        found += [row for row in connection.run("FETCH ALL FROM turnlog_before") if row[0] in dropped]
    return {name if space == schema else f"{space}.{name}" for _, space, name in found} - {*allowed}
