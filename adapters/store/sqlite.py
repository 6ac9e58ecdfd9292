"""SQLite: one file in WAL mode, synced at each commit of events."""

import errno
import re
import sqlite3
import tempfile
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from operator import methodcaller
from pathlib import Path
from typing import Any, Literal

from turnlog.adapters.store.deadline import LONG_WORK, Deadline, gave_up
from turnlog.adapters.store.schema import EVENT_COLUMNS
from turnlog.adapters.store.sql import (
    INSERT_NOTHING,
    ONLY_READS,
    PAGE_BYTES,
    QUOTED,
    Backend,
    Statement,
    Transaction,
    inserts,
    without_nul,
)
from turnlog.adapters.store.sqlite_confinement import Authorizer
from turnlog.adapters.store.sqlite_forks import ForkGuard
from turnlog.adapters.store.sqlite_watchdog import Watchdog
from turnlog.domain.errors import (
    NoLogError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
    TurnlogError,
    VersionConflictError,
)
from turnlog.domain.right_of_way import without_pauses
from turnlog.projections.engine.confining import Strays
from turnlog.projections.ports import Row

MEMORY = ":memory:"
_PROBE_LOCK_SECONDS = 2.0
_PROBE_BYTES = 2**17
_LARGE_WRITE = 2**20
_SIZED = frozenset({str, bytes})
_MOST_NAMED, _LONGEST_NAMED = 500, 2_000
_OLDEST_VERSION = (3, 35)  # For RETURNING.


class SqliteTransaction(Transaction):
    dialect: Literal["sqlite"] = "sqlite"
    now = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
    quoted = re.compile(QUOTED, re.DOTALL)
    _authorizer: Authorizer | None = None

    def __init__(
        self, connection: sqlite3.Connection, deadline: Deadline, watchdog: Watchdog, named: dict[str, str]
    ) -> None:
        """`named` outlasts the transaction. It has recent statements with their tables' names filled in."""
        self.connection = connection
        self._known = named
        self._deadline, self._watchdog = deadline, watchdog
        self.sizes: list[int] = []
        """Of the text and bytes of each statement that changes rows. Its copies share the list."""

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        self.sizes.append(sum([len(value) for value in parameters if type(value) in _SIZED]))
        return self._cursor(statement, parameters).rowcount

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._cursor(statement, parameters).fetchall()

    def _read_only_rows(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        self.connection.execute("PRAGMA query_only = ON")
        self.connection.set_authorizer(_leaves_connection_alone)
        try:
            return self.rows(statement, parameters)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_READONLY", "SQLITE_AUTH"):
                raise StoreError(ONLY_READS) from None
            if getattr(error, "sqlite_errorname", "SQLITE_ERROR") == "SQLITE_ERROR":
                raise StoreError(f"SQLite refused a statement: {str(error).rstrip('.')}.") from None
            raise
        finally:
            self._watchdog.release(self.connection)
            self.connection.set_authorizer(self._authorizer)
            self.connection.execute("PRAGMA query_only = OFF")

    @contextmanager
    def confined(self, tables: Collection[str]) -> Iterator[Strays]:
        names = self.rows("SELECT name, sql LIKE 'CREATE VIRTUAL TABLE%USING rtree%' FROM sqlite_master")
        self._authorizer = Authorizer({*map(self.table, tables)}, {name: bool(is_tree) for name, is_tree in names})
        self.connection.set_authorizer(self._authorizer)  # Cached statements are compiled again.
        try:
            yield self._authorizer.strays
        finally:
            self._authorizer = None
            self.connection.set_authorizer(None)

    def exists(self, table: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", [self.table(table)]))

    def event_rows(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        rows, size = [], 0
        cursor = self._cursor(statement, parameters)
        for row in cursor:
            rows.append(row)
            size += len(row[-1])
            if size > PAGE_BYTES:
                break
        cursor.close()
        return rows

    # Compiling a statement of many rows costs as much as running it, and the connection caches one for each size.
    # So `insert` and `rows_in` use only sizes that are powers of two.
    def insert(self, table: str, columns: Sequence[str], rows: Sequence[Row], conflict: str = "") -> None:
        start = 0
        while left := len(rows) - start:
            size = min(1 << (left.bit_length() - 1), 128)
            super().insert(table, columns, rows[start : start + size], conflict)
            start += size

    def rows_in(self, statement: str, values: Collection[Any], parameters: Sequence[Any] = ()) -> list[Row]:
        listed, found = list(values), []
        for start in range(0, len(listed), 2_048):
            batch = listed[start : start + 2_048]
            batch += batch[-1:] * ((1 << (len(batch) - 1).bit_length()) - len(batch))
            found += super().rows_in(statement, batch, parameters)
        return found

    def _cursor(self, statement: str, parameters: Sequence[Any]) -> sqlite3.Cursor:
        if (seconds := self._deadline.left()) <= 0:
            raise self._deadline.passed()
        self._watchdog.watch(self.connection, seconds)
        return self.connection.execute(self._named(statement), without_nul(parameters))

    def _named(self, statement: str) -> str:
        if self._tables or self._keeps_literals or len(statement) > _LONGEST_NAMED:
            return super()._named(statement)
        if (text := self._known.get(statement)) is None:
            if len(self._known) >= _MOST_NAMED:
                self._known.clear()
            text = self._known[statement] = super()._named(statement)
        return text


class SqliteBackend(Backend):
    can_scrub = True

    def __init__(self, path: str, *, timeout: float, create: bool = True) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise StoreError(f"turnlog needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
        self.location = path
        self.timeout = timeout
        self._in_memory = path == MEMORY
        self._uri = MEMORY if self._in_memory else _file_uri(Path(path), create)
        self._folder = None if self._in_memory else Path(path).resolve().parent
        # Our own writers queue here, and are spared SQLite's busy handler, which sleeps for up to 100 ms.
        self._write_lock = threading.RLock()
        self._idle: dict[bool, list[sqlite3.Connection]] = {True: [], False: []}
        self._only: sqlite3.Connection | None = None
        self._closed = False
        self._in_use = ForkGuard(None if self._in_memory else Path(path).resolve(), self._idle.values())
        self._watchdog = Watchdog()
        self._named: dict[str, str] = {}

    def reading(self, seconds: float | None = None) -> AbstractContextManager[SqliteTransaction]:
        return self._transaction("BEGIN", seconds, writes=False, durable=False)

    def writing(
        self, *, durable: bool = True, seconds: float | None = None
    ) -> AbstractContextManager[SqliteTransaction]:
        # IMMEDIATE, since a deferred transaction that meets another writer fails without waiting.
        return self._transaction("BEGIN IMMEDIATE", seconds, writes=True, durable=durable)

    def single(self, *, writes: bool = False) -> AbstractContextManager[SqliteTransaction]:
        return self._transaction(None, LONG_WORK, writes=writes, durable=False)

    def creating(self) -> AbstractContextManager[SqliteTransaction]:
        return self.writing()

    def commit(self, events: Sequence[Row], beside: Sequence[Statement], *, wakes_workers: bool) -> None:
        with self.writing(seconds=LONG_WORK) as sql:
            for statement in (*inserts("events", EVENT_COLUMNS, events), *beside):
                sql.execute(*statement)

    def lock_log(self, sql: Transaction) -> None:
        """A writing transaction already holds the whole file."""

    def probe(self) -> None:
        wait = min(_PROBE_LOCK_SECONDS, self.timeout)
        with self._locked(wait), self.single(writes=True) as sql, self._busy_timeout(sql, wait):
            sql.execute(*INSERT_NOTHING)
        if self._folder is None:
            return
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                file.write(bytes(_PROBE_BYTES))
        except OSError as error:
            # SQLite's own files exist, so a folder in which no file may be made does not stop it.
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise self._full() from error

    def has_tables(self, sql: Transaction) -> bool:
        return sql.exists("meta")

    def scrub_files(self, *, rewrite: bool) -> bool:
        if self._in_memory:
            return True
        with self._transaction(None, LONG_WORK, writes=True, durable=True) as sql:
            if rewrite:
                sql.execute("VACUUM")
            # A checkpoint holds up writers while it waits for readers, so it does not wait for long.
            with self._busy_timeout(sql, 0.5):
                emptied = any(_emptied_wal(sql) for _ in range(20 if rewrite else 1))
        return rewrite and emptied

    def close(self) -> None:
        """A connection that is still in use closes when it is given back."""
        self._closed = True
        with suppress(StoreUnavailableError), self._locked(self.timeout):
            if self._only:
                self._only.close()
        for connections in self._idle.values():
            with self._in_use, suppress(IndexError):
                while True:
                    connections.pop().close()
        self._watchdog.close()

    @contextmanager
    def _transaction(
        self, begin: str | None, seconds: float | None, *, writes: bool, durable: bool
    ) -> Iterator[SqliteTransaction]:
        is_large = False
        try:
            with self._in_use, self._locked(self.timeout) if writes or self._in_memory else nullcontext():
                connection = self._take(durable)
                # In memory there is one connection, so a thread's inner transaction is part of its outer one.
                begins = begin is not None and not connection.in_transaction
                try:
                    if begins and begin:
                        connection.execute(begin)
                    sql = SqliteTransaction(connection, Deadline(self.timeout, seconds), self._watchdog, self._named)
                    try:
                        yield sql
                    finally:
                        self._watchdog.release(connection)
                    if begins:
                        is_large = sum(sql.sizes) > _LARGE_WRITE and not self._in_memory
                        _commit_without_checkpoint(connection) if is_large else connection.execute("COMMIT")
                finally:
                    if begins and connection.in_transaction:
                        connection.rollback()
                    self._give_back(connection, durable)
        except sqlite3.Error as error:
            raise self._translate(error) from error
        if is_large:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Copying a large commit from the WAL takes as long as writing it did, but other writers need not wait."""
        with suppress(TurnlogError), self.single() as sql:  # The commit holds, and a later one will try again.
            sql.rows("PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _locked(self, wait: float) -> Iterator[None]:
        if not self._write_lock.acquire(timeout=wait):
            raise gave_up(f"A long transaction of this process holds the lock of {self.location}", self.timeout)
        try:
            with without_pauses():
                yield
        finally:
            self._write_lock.release()

    @contextmanager
    def _busy_timeout(self, sql: SqliteTransaction, seconds: float) -> Iterator[None]:
        sql.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
        try:
            yield
        finally:
            sql.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

    def _take(self, durable: bool) -> sqlite3.Connection:
        if self._closed:
            raise StoreError(f"{self.location} has been closed.")
        if self._in_memory:
            self._only = self._only or self._connect(durable)
            return self._only
        try:
            return self._idle[durable].pop()
        except IndexError:
            return self._connect(durable)

    def _give_back(self, connection: sqlite3.Connection, durable: bool) -> None:
        if self._in_memory:
            return
        if self._closed:
            connection.close()
        else:
            self._idle[durable].append(connection)

    def _connect(self, durable: bool) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri,
            timeout=self.timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            uri=True,
        )
        try:
            # By default, one damaged cell that is not UTF-8 fails the whole statement.
            connection.text_factory = methodcaller("decode", "utf-8", "replace")
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.execute("PRAGMA secure_delete = ON")
            if self._in_memory:
                connection.execute("PRAGMA temp_store = MEMORY")
            elif durable:
                connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
                _use_wal(connection, self.timeout)
        except BaseException:
            connection.close()
            raise
        return connection

    def _translate(self, error: sqlite3.Error) -> TurnlogError:
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"):
            return VersionConflictError()
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")):
            return gave_up(f"Another program has kept {self.location} locked for too long", self.timeout)
        if name == "SQLITE_INTERRUPT":
            return Deadline(self.timeout).passed()
        if name == "SQLITE_FULL":
            return self._full()
        if name in ("SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_SHMOPEN", "SQLITE_IOERR_FSYNC"):
            return StoreFullError(f"Can't write to {self.location}: its disk is full, over quota or failing.")
        if name == "SQLITE_NOTADB":
            return StoreError(f"{self.location} is not a turnlog database: it is no SQLite file.")
        return StoreError(f"Can't use {self.location}: {error}.")

    def _full(self) -> StoreFullError:
        return StoreFullError(f"The disk that holds {self.location} is full. Free some space and try again.")


def _commit_without_checkpoint(connection: sqlite3.Connection) -> None:
    [(pages,)] = connection.execute("PRAGMA wal_autocheckpoint")
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    try:
        connection.execute("COMMIT")
    finally:
        connection.execute(f"PRAGMA wal_autocheckpoint = {pages}")


def _leaves_connection_alone(action: int, name: str | None, value: str | None, *_: object) -> int:
    """`query_only` stops writes. This stops what could turn it off, or change a connection that others will use."""
    sets = action == sqlite3.SQLITE_PRAGMA and value is not None and not str(name).lower().endswith(("info", "_list"))
    changes = action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT)
    return sqlite3.SQLITE_DENY if sets or changes else sqlite3.SQLITE_OK


def _file_uri(path: Path, create: bool) -> str:
    try:
        if path.is_dir():
            raise StoreError(f"{path} is a folder. Name a database file, such as {path / 'turnlog.db'}")
        if not create and not path.exists():
            raise NoLogError(f"There is no database at {path}. Name one with --dsn or TURNLOG_DSN.")
        if not path.parent.is_dir():
            raise StoreError(f"Can't make {path}: the folder {path.parent} does not exist.")
        # SQLite takes a file of one byte for an empty database, and would overwrite it.
        if path.exists() and path.stat().st_size == 1 and path.read_bytes() != b"S":
            raise StoreError(f"{path} is not a turnlog database: it is no SQLite file.")
    except OSError as error:
        raise StoreError(f"Can't use {path}: {error.strerror}.") from error
    return f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"


def _use_wal(connection: sqlite3.Connection, timeout: float) -> None:
    """Changing the journal mode ignores the busy timeout, so processes that open a new file together retry here."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _emptied_wal(sql: SqliteTransaction) -> bool:
    if sql.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] == 0:
        return True
    time.sleep(0.02)
    return False
