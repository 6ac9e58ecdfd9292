"""From a DSN to an open store."""

import asyncio
import os
import re
from typing import Any

from turnlog.adapters.store.schema import ensure_tables
from turnlog.adapters.store.sql import Backend
from turnlog.adapters.store.sqlite import MEMORY, SqliteBackend
from turnlog.adapters.store.store import SqlStore
from turnlog.adapters.store.threaded import ThreadedStore
from turnlog.domain.errors import ConfigurationError, MissingExtraError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_FORMS = "Give a file's path, sqlite:///PATH or postgresql://USER@HOST/DATABASE."


def is_postgres(dsn: str) -> bool:
    return dsn.startswith(("postgresql://", "postgres://"))


def sqlite_path(dsn: str) -> str:
    """The file that a DSN names: `sqlite:///relative`, `sqlite:////absolute`, or a bare path."""
    if dsn in ("sqlite://", "sqlite://:memory:", "sqlite::memory:"):
        return MEMORY
    if dsn.startswith("sqlite:///"):
        dsn = dsn.removeprefix("sqlite:///")
        if re.search(r"\?\w+=", dsn):  # They would become part of the name of a new, empty file.
            raise ConfigurationError("A SQLite DSN takes no options. Leave out the ? and what follows it.")
    elif scheme := _SCHEME.match(dsn):
        # Only the scheme is quoted, as the rest may hold a password.
        raise ConfigurationError(f"turnlog can't use this DSN, whose scheme is {scheme[1]}. {_FORMS}")
    elif re.search(r"\b(host|dbname|password)=", dsn):
        raise ConfigurationError(f"A DSN of keywords is not understood. {_FORMS}")
    if not dsn.strip() or "\0" in dsn:
        raise ConfigurationError(f"The DSN names no database. {_FORMS}")
    return os.path.expanduser(dsn)


def open_store(dsn: str, *, schema: str = "public", pool_size: int = 10, create: bool = True) -> SqlStore:
    """Connect, make the tables if need be, and check their format. This blocks."""
    backend: Backend
    if is_postgres(dsn):
        try:
            from turnlog.adapters.store.postgres import PostgresBackend
        except ImportError as error:
            raise MissingExtraError("PostgreSQL", "psycopg[binary,pool]") from error
        backend = PostgresBackend(dsn, schema=schema, pool_size=pool_size)
    else:
        backend = SqliteBackend(sqlite_path(dsn), create=create)
    try:
        ensure_tables(backend, create=create)
    except BaseException:
        backend.close()
        raise
    return SqlStore(backend)


async def open_threaded(dsn: str, **options: Any) -> ThreadedStore:
    return ThreadedStore(await asyncio.to_thread(open_store, dsn, **options))
