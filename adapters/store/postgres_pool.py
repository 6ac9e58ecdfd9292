"""A pool of PostgreSQL connections that replaces them after a restart, a stall or a read-only spell."""

import time
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from turnlog.adapters.store.deadline import Deadline
from turnlog.adapters.store.postgres_connection import Connection, Stalled
from turnlog.domain.errors import StoreTimeoutError

_PROBE_SECONDS = 0.25


class Pool:
    def __init__(self, options: dict[str, Any], size: int, timeout: float) -> None:
        self._options, self._timeout = options, timeout
        self._down = self._read_only = False
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs=options,
            configure=lambda connection: connection.set_up(timeout, options),
            min_size=1,
            max_size=size,
            open=True,
            reconnect_timeout=1,
            num_workers=2,
            name="turnlog",
        )

    def take(self, *, writes: bool) -> Connection:
        """Fails in a moment while the server is down, and waits while the pool is only busy."""
        if writes and self._read_only:
            self._check_writable()
        give_up_at = time.monotonic() + self._timeout
        while time.monotonic() < give_up_at:
            if self._down:
                self._probe()
            try:
                connection = self._pool.getconn(timeout=_PROBE_SECONDS)
            except PoolTimeout:
                self._probe()
                continue
            # An idle connection has nothing to read unless the server has hung up on it.
            if not connection.is_ready():
                return connection
            connection.close()
            self._pool.putconn(connection)
        raise PoolTimeout

    def give_back(self, connection: Connection, failure: type[Exception] | None, *, writes: bool) -> None:
        """`failure` is the kind of error that ended its use."""
        if writes and failure is errors.ReadOnlySqlTransaction:
            self._read_only = True
            connection.close()
        connection.deadline = Deadline(self._timeout)
        if connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            try:
                connection.run("ROLLBACK")
            except (psycopg.Error, StoreTimeoutError) as error:
                failure = type(error)
        if failure is Stalled:
            self._pool.drain()  # What stalls one connection mostly stalls them all, and each would cost a timeout.
        if connection.info.transaction_status != TransactionStatus.IDLE:
            connection.close()
        self._pool.putconn(connection)

    def close(self) -> None:
        self._pool.close(timeout=1)

    def _probe(self) -> None:
        """Raises while the server is down. Callers then come straight here, and don't each wait for the pool first."""
        try:
            Connection.open(self._options, self._timeout).close()
        except psycopg.Error as error:
            # A server that is only out of connections still serves those that the pool has.
            self._down = "too many" not in str(error) and "slots" not in str(error)
            raise
        was_down, self._down = self._down, False
        if was_down:
            self._pool.drain()
        self._pool.check()  # The server is back, so the pool need not sit out its back-off.

    def _check_writable(self) -> None:
        """A connection may stay read-only for life, so only a new one can tell that the spell is over."""
        with Connection.open(self._options, self._timeout) as connection:
            if connection.run("SHOW transaction_read_only").fetchone() == ("on",):
                raise errors.ReadOnlySqlTransaction
        self._pool.drain()
        self._read_only = False
