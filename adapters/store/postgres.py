"""PostgreSQL. No session state and no prepared statements, so a pooler in transaction mode may stand in front."""

import math
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any, Literal, cast

import psycopg
from psycopg import errors
from psycopg.adapt import Transformer
from psycopg_pool import PoolClosed, PoolTimeout

from turnlog.adapters.store.deadline import LONG_WORK, Deadline, gave_up
from turnlog.adapters.store.postgres_confinement import begin_watching, changed_tables, ends_transaction
from turnlog.adapters.store.postgres_connection import Connection, Stalled, connection_options
from turnlog.adapters.store.postgres_pool import Pool
from turnlog.adapters.store.postgres_uploads import appending
from turnlog.adapters.store.sql import (
    INSERT_NOTHING,
    ONLY_READS,
    PAGE_BYTES,
    QUOTED,
    Backend,
    Statement,
    Transaction,
    has_quotes,
    split_at,
    without_nul,
)
from turnlog.domain.errors import (
    StoreError,
    StoreFullError,
    StoreUnavailableError,
    TurnlogError,
    VersionConflictError,
)
from turnlog.projections.engine.confining import Strays
from turnlog.projections.ports import Row

CHANNEL = "turnlog"
FOR_WORKERS = "!"
_COMMIT_LOCK_SECONDS = 2
_IDLE_SECONDS = 4
_MOST_PARSED, _LONGEST_PARSED = 500, 2_000
_MARKS = tuple(f"${number}" for number in range(1, 4_001))
_SLOWEST_BYTES_A_SECOND = 2**20
# It leaves a stricter limit of the operator's in force.
_LIMIT_STATEMENTS = """SELECT set_config('statement_timeout', '{0}', true)
    WHERE current_setting('statement_timeout')::interval NOT BETWEEN '1 ms' AND '{0} ms'"""
# SQL can't ask for the free space, and a row may fit in a page that exists. So this spills 140 kB to a temporary file,
# unless the operator's limit on such files forbids that.
_NEED_ROOM = Statement(
    """SET LOCAL work_mem = '64kB'; SET LOCAL temp_tablespaces = '';
    SELECT count(*) FROM generate_series(1, 10000)
    WHERE pg_size_bytes(current_setting('temp_file_limit')) NOT BETWEEN 0 AND 200000"""
)
# Also E'…' with its backslashes, and $tag$…$tag$.
_QUOTED = rf"\bE'(?:\\.|[^'\\])*'|(?<![\w$])(\$(?:[^\W\d]\w*)?\$).*?\1|{QUOTED}"


class PostgresTransaction(Transaction):
    dialect: Literal["postgresql"] = "postgresql"
    now = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    quoted = re.compile(_QUOTED, re.DOTALL | re.IGNORECASE)
    _strays: Strays | None = None

    def __init__(self, connection: Connection, schema: str, parsed: dict[str, list[str]]) -> None:
        """`parsed` outlasts the transaction, since finding a statement's marks is a third of a commit's work."""
        self.connection = connection
        self._parsed = parsed
        self._schema_name = schema
        self._schema = '"' + schema.replace('"', '""') + '"'

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        return self._cursor(statement, parameters).rowcount

    def rows(self, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
        cursor = self._cursor(statement, parameters)
        return cursor.fetchall() if cursor.description else []

    def _read_only_rows(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        self.connection.run("SAVEPOINT query; SET LOCAL transaction_read_only = on")
        try:
            # A pipeline sends exactly one statement, so none can follow a COMMIT that ends the read-only transaction.
            with self.connection.pipeline():
                cursor = self._cursor(statement, parameters)
        except errors.ReadOnlySqlTransaction:
            raise StoreError(ONLY_READS) from None
        rows = cursor.fetchall() if cursor.description else []
        self.connection.run("ROLLBACK TO query")  # It may have changed a setting, and others use this connection.
        return rows

    @contextmanager
    def confined(self, tables: Collection[str]) -> Iterator[Strays]:
        begin_watching(self.connection)
        self._strays = strays = Strays()
        try:
            yield strays
        finally:
            self._strays = None
        strays.tables = changed_tables(self.connection, self._schema_name, [*map(self.table, tables)])

    def exists(self, table: str) -> bool:
        return bool(self.rows("SELECT to_regclass(?) IS NOT NULL", [self._placed(table, "")])[0][0])

    def event_rows(self, statement: str, parameters: Sequence[Any]) -> list[Row]:
        # Without statistics, a planner that sees the limit expects fewer rows, and sorts all the rest of the log.
        statement = statement.replace("BY notification_id LIMIT ?", "BY notification_id LIMIT (SELECT ?::bigint)")
        sized = f"""SELECT * FROM (
                SELECT page.*, sum(octet_length(state)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS size
                FROM ({statement}) AS page) AS sized
            WHERE coalesce(size, 0) <= {PAGE_BYTES}"""
        return [row[:-1] for row in self.rows(sized, parameters)]

    def execute_together(self, statements: Sequence[Statement]) -> None:
        """One message, which the server runs as one transaction without waiting for us. So a process that is suspended
        or slow never holds the log's lock."""
        quote, known = Transformer(self.connection).as_literal, dict[Any, str]()

        def literal(value: Any) -> str:
            if type(value) is int and value >= 0:
                return str(value)
            if type(value) is bytes:
                return f"E'\\\\x{value.hex()}'"
            if (text := known.get(value)) is None:  # Ids and topics repeat.
                text = known[value] = quote(*without_nul([value])).decode()
            return text

        texts = (self._filled(text, list(map(literal, parameters))) for text, parameters in statements)
        self.connection.run(";".join(texts))

    def log_lock(self) -> Statement:
        """Writers take turns, so positions are in commit order and a reader never skips an event that commits late.

        They queue on an advisory lock, which VACUUM and ANALYZE don't need. The table lock is the one that any insert
        takes, and shuts out an older release, whose writers lock the table in exclusive mode. It comes first, as it
        does for an upload, or the three could wait for one another.
        """
        advisory = "SELECT pg_advisory_xact_lock(hashtext('turnlog'), ?::regclass::oid::int)"
        return Statement(f"LOCK TABLE {{events}} IN ROW EXCLUSIVE MODE; {advisory}", [self._placed("events", "")])

    def _cursor(self, statement: str, parameters: Sequence[Any]) -> psycopg.Cursor[Any]:
        if self._strays is not None and ends_transaction(self.quoted, statement):
            self._strays.ends_transaction = True
            raise StoreError("A projector may not end its transaction.")
        text = self._filled(statement, _numbered_marks(len(parameters)))
        if self.connection.deadline.left() <= 0:
            raise self.connection.deadline.passed()
        return self.connection.run(text, without_nul(parameters))

    def _filled(self, statement: str, fillings: Sequence[str]) -> str:
        """Put these in place of the marks. psycopg's own parsing of placeholders costs several times all the rest."""
        if self._tables or self._keeps_literals or len(statement) > _LONGEST_PARSED:
            pieces = self._between_marks(statement)
        elif not (pieces := self._parsed.get(statement, [])):
            if len(self._parsed) >= _MOST_PARSED:
                self._parsed.clear()
            pieces = self._parsed[statement] = self._between_marks(statement)
        if len(pieces) != len(fillings) + 1:
            raise StoreError(f"A statement with {len(pieces) - 1} marks was given {len(fillings)} parameters.")
        return "".join(chain.from_iterable(zip(pieces, (*fillings, ""), strict=True)))

    def _between_marks(self, statement: str) -> list[str]:
        text = self._named(statement)
        if not has_quotes(statement) and "?" not in self._schema:
            return text.split("?")
        marked = (piece if is_quoted else piece.replace("?", "\0") for piece, is_quoted in split_at(self.quoted, text))
        return "".join(marked).split("\0")

    def _placed(self, name: str, followed_by: str) -> str:
        # `{events}_by_time` names an index, which takes its table's schema and may not state one.
        return self.table(name) if followed_by == "_" else f"{self._schema}.{self.table(name)}"


class PostgresBackend(Backend):
    can_scrub = False

    def __init__(self, dsn: str, *, schema: str, pool_size: int, timeout: float) -> None:
        self.options = connection_options(dsn)
        self.schema = schema
        self.timeout = timeout
        self.signature = secrets.token_hex(4)
        """Marks this process's own notifications."""
        self.location = "PostgreSQL"
        self._parsed: dict[str, list[str]] = {}
        self._first_contact()
        self._pool = Pool(self.options, pool_size, timeout)

    def reading(self, seconds: float | None = None) -> AbstractContextManager[PostgresTransaction]:
        # PostgreSQL guesses that a search reads every row, and would spend a second compiling what then takes 2 ms.
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off"
        return self._transaction(begin, seconds, writes=False)

    def writing(
        self, *, durable: bool = True, seconds: float | None = None
    ) -> AbstractContextManager[PostgresTransaction]:
        return self._transaction(self._begin_writing(durable=durable), seconds)

    def single(self, *, writes: bool = False) -> AbstractContextManager[PostgresTransaction]:
        # What writes is a lease's renewal, which must fail in time to be repeated before the lease is up.
        return self._transaction(None, self.timeout / 3 if writes else LONG_WORK, writes=writes)

    @contextmanager
    def creating(self) -> Iterator[PostgresTransaction]:
        with self.writing() as sql:
            sql.rows("SELECT pg_advisory_xact_lock(hashtext(?))", [f"turnlog {self.schema}"])
            # Asked first, because even IF NOT EXISTS needs the right to create schemas.
            if not sql.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", [self.schema]):
                sql.connection.execute(psycopg.sql.SQL("CREATE SCHEMA {}").format(psycopg.sql.Identifier(self.schema)))
            yield sql

    def commit(self, events: Sequence[Row], beside: Sequence[Statement], *, wakes_workers: bool) -> None:
        notify = Statement(f"NOTIFY {CHANNEL}, ?", [self.signature + (FOR_WORKERS if wakes_workers else "")])
        uploads, appends = appending(events)
        self._under_lock([*appends, *beside, notify], uploads=uploads)

    def lock_log(self, sql: Transaction) -> None:
        plain = cast(PostgresTransaction, sql).renamed({})
        plain.execute_together([plain.log_lock()])

    def probe(self) -> None:
        try:
            self._under_lock([INSERT_NOTHING], first=[_NEED_ROOM])
        except StoreUnavailableError as error:
            if not isinstance(error.__cause__, errors.ReadOnlySqlTransaction):
                raise
            self._under_lock([INSERT_NOTHING], first=[_NEED_ROOM])  # That connection may be older than the spell's end.

    def has_tables(self, sql: Transaction) -> bool:
        statement = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?"
        return bool(sql.rows(statement, [self.schema, sql.table("meta")]))

    def scrub_files(self, *, rewrite: bool) -> bool:
        """Old row versions stay in PostgreSQL's files and WAL until it reuses the space, which we can't force."""
        return False

    def close(self) -> None:
        self._pool.close()

    def _first_contact(self) -> None:
        """A pool would only time out, where a direct connection says what is wrong."""
        try:
            with Connection.open(self.options, self.timeout) as connection:
                encoding = connection.info.parameter_status("server_encoding")
        except psycopg.Error as error:
            cause = " ".join(str(error).splitlines()[0].split())
            if password := self.options.get("password"):
                cause = cause.replace(password, "***")
            raise StoreUnavailableError(f"Can't connect to PostgreSQL: {cause}") from None
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"The PostgreSQL database has the encoding {encoding}, and turnlog needs UTF8.")

    def _under_lock(
        self, statements: Sequence[Statement], first: Sequence[Statement] = (), uploads: Sequence[Statement] = ()
    ) -> None:
        """`first` and `uploads` come before the lock. Each upload is sent by itself, with its bytes as they are."""
        # At a stricter level the snapshot would date from before the wait for the lock.
        wait = _milliseconds(min(_COMMIT_LOCK_SECONDS, self.timeout))
        begin = Statement(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {wait}")
        size = sum(len(value) for _, values in (*uploads, *statements) for value in values if type(value) is bytes)
        with self._transaction(None, self.timeout + size // _SLOWEST_BYTES_A_SECOND) as sql:
            if not uploads:
                return sql.execute_together([begin, *first, sql.log_lock(), *statements])
            sql.execute_together([Statement(self._begin_writing(durable=True)), begin])
            for upload in uploads:
                sql.execute(*upload)
            return sql.execute_together([*first, sql.log_lock(), *statements, Statement("COMMIT")])

    def _begin_writing(self, *, durable: bool) -> str:
        # The limit on idling keeps a process that is suspended or cut off from holding its locks for good.
        idle = max(3 * self.timeout, _IDLE_SECONDS) if durable else _IDLE_SECONDS
        begin = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {_milliseconds(self.timeout)};
            SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(idle)}"""
        return begin + ("" if durable else "; SET LOCAL synchronous_commit = off")

    @contextmanager
    def _transaction(
        self, begin: str | None, seconds: float | None, *, writes: bool = True
    ) -> Iterator[PostgresTransaction]:
        failure = None
        try:
            connection = self._pool.take(writes=writes)
            try:
                connection.deadline = deadline = Deadline(self.timeout, seconds)
                if begin:
                    connection.run(f"{begin}; {_LIMIT_STATEMENTS.format(_milliseconds(deadline.statement_seconds))}")
                yield PostgresTransaction(connection, self.schema, self._parsed)
                if begin:
                    connection.run("COMMIT")
            except psycopg.Error as error:
                failure = type(error)
                raise
            finally:
                self._pool.give_back(connection, failure, writes=writes)
        except psycopg.Error as error:
            raise self._translate(error) from error

    def _translate(self, error: psycopg.Error) -> TurnlogError:
        """These messages reach clients, so they name no host or user."""
        match error:
            case errors.UniqueViolation():
                return VersionConflictError()
            case errors.DiskFull():
                return StoreFullError("PostgreSQL's disk is full. Free some space and try again.")
            case errors.QueryCanceled():
                return Deadline(self.timeout).passed()
            case Stalled():
                return gave_up("PostgreSQL did not answer in time", self.timeout)
            case PoolTimeout():
                return gave_up("All the connections that postgres_pool_size allows stayed in use", self.timeout)
            case PoolClosed():
                return StoreError("The connection to PostgreSQL has been closed.")
            case errors.ReadOnlySqlTransaction():
                return StoreUnavailableError("PostgreSQL is read-only, as in a failover. Try again shortly.")
            case errors.LockNotAvailable():
                return StoreUnavailableError("Another transaction has held a lock for too long. Try again shortly.")
            case errors.OutOfMemory():
                return StoreUnavailableError("PostgreSQL is out of memory. Try again shortly.")
        passing = psycopg.OperationalError | psycopg.InterfaceError | errors.IdleInTransactionSessionTimeout
        if isinstance(error, passing) and not (error.sqlstate or "").startswith("54"):
            return StoreUnavailableError("PostgreSQL can't be reached, or is too busy. Try again shortly.")
        return StoreError(f"PostgreSQL refused a statement: {error.diag.message_primary or type(error).__name__}.")


def _numbered_marks(count: int) -> Sequence[str]:
    return _MARKS[:count] if count <= len(_MARKS) else [f"${number}" for number in range(1, count + 1)]


def _milliseconds(seconds: float) -> int:
    """For a timeout of PostgreSQL's, which 0 would turn off."""
    return max(math.ceil(seconds * 1000), 1)
