"""A PostgreSQL role with data rights alone, and a host's own connection."""

import sqlite3
import uuid
from contextlib import closing, contextmanager

import psycopg


@contextmanager
def connection(dsn):
    if dsn.startswith("sqlite"):
        with closing(sqlite3.connect(dsn.removeprefix("sqlite:///"), isolation_level=None, timeout=30)) as opened:
            yield opened
    else:
        with psycopg.connect(dsn, autocommit=True) as opened:
            yield opened


def run(dsn, statement):
    """As the host would, outside turnlog."""
    with connection(dsn) as opened:
        cursor = opened.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_role(dsn):
    """Its name and its DSN. It has no rights yet."""
    name = f"r{uuid.uuid4().hex[:12]}"
    run(dsn, f"CREATE ROLE {name} LOGIN")
    return name, dsn.replace("//turnlog@", f"//{name}@")


def service_dsn(dsn, schema="public"):
    """Of a new role with the rights that the manual lists, on the tables that exist now."""
    name, own = new_role(dsn)
    run(dsn, f"REVOKE CREATE ON SCHEMA {schema} FROM PUBLIC; GRANT USAGE ON SCHEMA {schema} TO {name}")
    run(dsn, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {name}")
    run(dsn, f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {name}")
    return own
