"""Keeps a SQLite transaction to some tables. SQLite asks about each write as it compiles a statement or a trigger."""

import sqlite3
from collections.abc import Collection, Mapping

from turnlog.projections.engine.confining import Strays

_NAMED_FIRST = frozenset(
    {
        sqlite3.SQLITE_INSERT,
        sqlite3.SQLITE_UPDATE,
        sqlite3.SQLITE_DELETE,
        sqlite3.SQLITE_DROP_TABLE,
        sqlite3.SQLITE_DROP_VIEW,
        sqlite3.SQLITE_DROP_VTABLE,
    }
)
_CREATES = frozenset({sqlite3.SQLITE_CREATE_TABLE, sqlite3.SQLITE_CREATE_VIEW, sqlite3.SQLITE_CREATE_VTABLE})
_NAMED_SECOND = frozenset(
    {sqlite3.SQLITE_CREATE_INDEX, sqlite3.SQLITE_DROP_INDEX, sqlite3.SQLITE_CREATE_TRIGGER, sqlite3.SQLITE_DROP_TRIGGER}
)


class Authorizer:
    """Refuses what would change another table, and notes it, since the caller may catch the refusal."""

    def __init__(self, allowed: Collection[str], existing: Mapping[str, bool]) -> None:
        """`existing` has each name in the database, and whether it is an R-tree."""
        # Even to be read, an R-tree compiles writes to the tables behind it. A real write comes under its own name.
        trees = [name for name, is_tree in existing.items() if is_tree]
        self._allowed = {*allowed, *(f"{name}_{part}" for name in trees for part in ("node", "rowid", "parent"))}
        self._existing = existing
        self.strays = Strays()

    def __call__(self, action: int, first: str | None, second: str | None, database: str | None, _: object) -> int:
        if action == sqlite3.SQLITE_TRANSACTION:
            self.strays.ends_transaction = True
            return sqlite3.SQLITE_DENY
        table = self._target(action, first, second, database)
        # Any DDL writes to SQLite's own catalog, and is also asked about under the name of its table.
        if table is None or table in self._allowed or table.startswith("sqlite_"):
            return sqlite3.SQLITE_OK
        self.strays.tables.add(table)
        return sqlite3.SQLITE_DENY

    def _target(self, action: int, first: str | None, second: str | None, database: str | None) -> str | None:
        """The lasting table that the action changes."""
        if action == sqlite3.SQLITE_ALTER_TABLE:
            return None if first == "temp" else second
        if action == sqlite3.SQLITE_CREATE_TEMP_TRIGGER:  # It would stay on the connection, which others use.
            return second if second in self._existing else None
        if database == "temp":
            return None
        if action in _CREATES:  # With IF NOT EXISTS it changes nothing, and without that it fails.
            return None if first in self._existing else first
        return first if action in _NAMED_FIRST else second if action in _NAMED_SECOND else None
