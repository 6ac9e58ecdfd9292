"""From a DSN to an open store."""

import asyncio
import os
from typing import Any

from turnlog.adapters.environment import unquoted
from turnlog.adapters.store.deadline import DEFAULT_TIMEOUT_SECONDS
from turnlog.adapters.store.dsn import is_postgres as is_postgres
from turnlog.adapters.store.dsn import literal_path, postgres_doubt, postgres_url, sqlite_path
from turnlog.adapters.store.schema import ensure_tables
from turnlog.adapters.store.sql import Backend
from turnlog.adapters.store.sqlite import MEMORY, SqliteBackend
from turnlog.adapters.store.store import SqlStore
from turnlog.adapters.store.threaded import ThreadedStore
from turnlog.adapters.urls import hide_passwords
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError, MissingExtraError, StoreUnavailableError


def open_store(
    dsn: str,
    *,
    schema: str = "public",
    pool_size: int = 10,
    create: bool = True,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> SqlStore:
    """Connect, make the tables if need be, and check their format. This blocks."""
    if is_postgres(dsn):
        backend = _postgres(dsn, schema, pool_size, timeout)
    else:
        backend = SqliteBackend(_file(dsn), timeout=timeout, create=create)
    try:
        ensure_tables(backend, create=create)
    except BaseException:
        backend.close()
        raise
    return SqlStore(backend)


async def open_threaded(dsn: str, **options: Any) -> ThreadedStore:
    return ThreadedStore(await asyncio.to_thread(open_store, dsn, **options))


def _file(dsn: str) -> str:
    literal = literal_path(dsn)
    if not os.path.isfile(literal):
        return sqlite_path(dsn)
    try:
        meant = sqlite_path(dsn)
    except ConfigurationError:  # However odd its name, a file that is there can be opened.
        if not unquoted(dsn):
            advice = f"Rename the file {literal!r}, and give its new name as the DSN."
            get_logger().warning("database_has_odd_name", advice=advice)
        return literal
    if meant in (literal, MEMORY):
        return meant
    return _keep_literal("file", literal, meant, both_exist=os.path.exists(meant))


def _postgres(dsn: str, schema: str, pool_size: int, timeout: float) -> Backend:
    try:
        from turnlog.adapters.store.postgres import PostgresBackend
    except ImportError as error:
        raise MissingExtraError("PostgreSQL", "psycopg[binary,pool]") from error
    url, meant = postgres_url(dsn), unquoted(schema) or "public"
    try:
        backend = PostgresBackend(url, schema=schema, pool_size=pool_size, timeout=timeout)
    except StoreUnavailableError:
        if doubt := postgres_doubt(url):
            hidden = "Can't connect to PostgreSQL. The cause is not shown, since it may quote a password."
            raise StoreUnavailableError(f"{hidden} {doubt}") from None
        raise
    if meant != schema:
        try:
            with backend.single() as sql:
                literal_exists = backend.has_tables(sql)
                backend.schema = meant
                if literal_exists:
                    backend.schema = _keep_literal("schema", schema, meant, both_exist=backend.has_tables(sql))
        except BaseException:
            backend.close()
            raise
    return backend


def _keep_literal(kind: str, literal: str, meant: str, *, both_exist: bool) -> str:
    """A log may lie under a name with the quotes or the line end in it. A new, empty one must not take its place."""
    found, wanted = hide_passwords(repr(literal)), hide_passwords(repr(meant))
    if both_exist:
        raise ConfigurationError(f"There is a {kind} {found} as well as {wanted}. Rename the one that is not the log.")
    get_logger().warning("database_has_odd_name", advice=f"Rename the {kind} {found} to {wanted}.")
    return literal
