"""Views and dependencies on SQLite. `projections/schema.py` says what each call gives."""

import re
from collections.abc import Collection
from typing import cast

from turnlog.adapters.store.sqlite import SqliteTransaction
from turnlog.projections.ports import Sql


class SqliteSchema:
    """Whoever may write the file may change anything in it."""

    def may_create(self, sql: Sql) -> bool:
        return True

    def may_drop(self, sql: Sql, table: str) -> bool:
        return True

    def share(self, sql: Sql, table: str) -> None:
        """There are no roles."""

    def kind_of(self, sql: Sql, name: str) -> str | None:
        found = sql.rows("SELECT type FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type != 'trigger'", [name])
        return found[0][0] if found else None

    def dependents(self, sql: Sql, names: Collection[str]) -> list[str]:
        return [
            name
            for name, owner, definition in sql.rows("SELECT name, tbl_name, sql FROM sqlite_master WHERE sql NOT NULL")
            if owner not in names and any(re.search(rf"\b{used}\b", definition, re.IGNORECASE) for used in names)
        ]

    def define_view(self, sql: Sql, name: str, select: str) -> None:
        self.drop_view(sql, name)
        sql.execute(f'CREATE VIEW "{name}" AS {select}')

    def drop_view(self, sql: Sql, name: str) -> None:
        sql.execute(f'DROP VIEW IF EXISTS "{name}"')

    def changed_rows(self, sql: Sql) -> int:
        return cast(SqliteTransaction, sql).connection.total_changes
