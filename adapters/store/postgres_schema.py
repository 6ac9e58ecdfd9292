"""Rights, views and dependencies on PostgreSQL. `projections/schema.py` says what each call gives."""

from collections.abc import Collection
from typing import cast

from psycopg import errors

from turnlog.adapters.store.postgres import PostgresBackend, PostgresTransaction
from turnlog.domain.errors import ConflictError
from turnlog.projections.ports import Sql

_VIEW_LOCK_MILLISECONDS = 200
"""Readers of a view queue behind whoever waits to replace it. This is also well short of `deadlock_timeout`."""
_GRANTS = """SELECT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role, privilege_type
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = to_regclass(?)"""
_WRITERS = f"""SELECT role FROM ({_GRANTS}) AS grants WHERE privilege_type IN ('SELECT', 'INSERT')
    GROUP BY role HAVING count(DISTINCT privilege_type) = 2"""
_SEQUENCES = """SELECT relname::text FROM pg_depend JOIN pg_class c ON c.oid = objid AND classid = 'pg_class'::regclass
    WHERE relkind = 'S' AND refobjid = to_regclass(?)"""
_USERS = """SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON r.oid = objid AND classid = 'pg_rewrite'::regclass
        WHERE refobjid = used.oid
    UNION SELECT conrelid FROM pg_constraint WHERE confrelid = used.oid"""


class PostgresSchema:
    def __init__(self, backend: PostgresBackend) -> None:
        self._backend = backend

    def may_create(self, sql: Sql) -> bool:
        return bool(sql.rows("SELECT has_schema_privilege(?, 'CREATE')", [self._backend.schema])[0][0])

    def may_drop(self, sql: Sql, table: str) -> bool:
        statement = """SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(nspowner, 'USAGE')
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(?)"""
        return all(row[0] for row in sql.rows(statement, [self._placed(sql.table(table))]))

    def share(self, sql: Sql, table: str) -> None:
        self._grant(sql, sql.table(table), "SELECT, INSERT, UPDATE, DELETE")
        for (sequence,) in sql.rows(_SEQUENCES, [self._placed(sql.table(table))]):
            self._grant(sql, sequence, "USAGE")

    def kind_of(self, sql: Sql, name: str) -> str | None:
        found = sql.rows("SELECT relkind::text FROM pg_class WHERE oid = to_regclass(?)", [self._placed(name)])
        return {"v": "view", "r": "table"}.get(found[0][0], "relation") if found else None

    def dependents(self, sql: Sql, names: Collection[str]) -> list[str]:
        statement = f"""SELECT DISTINCT CASE WHEN c.relnamespace = used.relnamespace THEN c.relname::text
                ELSE c.relnamespace::regnamespace::text || '.' || c.relname END
            FROM pg_class used JOIN pg_namespace n ON n.oid = used.relnamespace,
                LATERAL ({_USERS}) AS users (oid) JOIN pg_class c ON c.oid = users.oid
            WHERE nspname = ? AND used.relname IN (...) ORDER BY 1"""
        return [row[0] for row in sql.rows_in(statement, names, [self._backend.schema]) if row[0] not in names]

    def define_view(self, sql: Sql, name: str, select: str) -> None:
        view = self._placed(name)
        sql.execute(f"SET LOCAL lock_timeout = {_VIEW_LOCK_MILLISECONDS}")
        sql.execute("SAVEPOINT view")
        try:
            sql.execute(f"CREATE OR REPLACE VIEW {view} AS {select}")
        except errors.InvalidTableDefinition:  # Replacing can only add columns at the end.
            sql.execute("ROLLBACK TO view")
            if users := self.dependents(sql, [name]):
                raise ConflictError(
                    f"The columns of the view {name} have changed, and {', '.join(users)} depends on it."
                    " Drop that first, and make it again afterwards."
                ) from None
            grants = sql.rows(_GRANTS, [view])
            self.drop_view(sql, name)
            sql.execute(f"CREATE VIEW {view} AS {select}")
            for role, privilege in grants:
                _run(sql, f"GRANT {privilege} ON {view} TO {role}")
        self._grant(sql, name, "SELECT")

    def drop_view(self, sql: Sql, name: str) -> None:
        sql.execute(f"SET LOCAL lock_timeout = {_VIEW_LOCK_MILLISECONDS}")
        _run(sql, f"DROP VIEW IF EXISTS {self._placed(name)}")

    def changed_rows(self, sql: Sql) -> int:
        return int(sql.rows("SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_user_tables")[0][0])

    def _grant(self, sql: Sql, name: str, privileges: str) -> None:
        for (role,) in sql.rows(_WRITERS, [self._placed(sql.renamed({}).table("events"))]):
            _run(sql, f"GRANT {privileges} ON {self._placed(name)} TO {role}")

    def _placed(self, name: str) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in (self._backend.schema, name))


def _run(sql: Sql, statement: str) -> None:
    """As it is, since a role's name may hold braces or a question mark."""
    cast(PostgresTransaction, sql).connection.run(statement)
