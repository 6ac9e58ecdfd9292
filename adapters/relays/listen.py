"""Wakes readers with PostgreSQL's LISTEN. Behind a pooler it is off, and polling finds the commits a little later."""

import asyncio
import contextlib
import socket
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import psycopg
from psycopg.pq.abc import PGconn

from turnlog.adapters.store.postgres import CHANNEL, FOR_WORKERS, PostgresBackend
from turnlog.adapters.store.sql import Backend
from turnlog.commands.ports.relay import Wake
from turnlog.domain.events.base import Recorded

_RETRY_SECONDS = 1


class ListenRelay:
    def __init__(self, backend: Backend) -> None:
        self._backend = cast(PostgresBackend, backend)
        self._listening = False

    def publish(self, events: Sequence[Recorded]) -> None:
        """The commit itself has sent NOTIFY."""

    async def listen(self, wake: Wake) -> None:
        while True:
            with contextlib.suppress(psycopg.Error, OSError):
                connection = await psycopg.AsyncConnection.connect(**self._backend.options)
                try:
                    # On a pooler's shared connection, LISTEN would stay in force after we had gone.
                    # A pooler reports a made-up process id.
                    if await self._ask(connection, "SELECT pg_backend_pid()") != [(connection.info.backend_pid,)]:
                        return
                    connection.add_notify_handler(partial(self._pass_on, wake))
                    while True:  # Silence may be a stall, which only a statement shows.
                        await self._ask(connection, f"LISTEN {CHANNEL}")
                        self._listening = True
                        await _hear(connection.pgconn, self._backend.timeout)
                finally:
                    self._listening = False
                    await connection.close()
            await asyncio.sleep(_RETRY_SECONDS)

    async def clear(self) -> None:
        """Notifications hold no content."""

    async def trouble(self) -> str | None:
        return None if self._listening else "No connection to PostgreSQL is listening."

    async def aclose(self) -> None:
        """Cancelling `listen` has closed its connection."""

    def _pass_on(self, wake: Wake, notification: psycopg.Notify) -> None:
        if not notification.payload.startswith(self._backend.signature):
            wake(None, notification.payload.endswith(FOR_WORKERS))

    async def _ask(self, connection: psycopg.AsyncConnection[Any], statement: str) -> list[Any]:
        """At the deadline the socket is shut. If it were cancelled, psycopg would wait for the server to confirm."""
        with _duplicate(connection.pgconn) as same:
            timer = asyncio.get_running_loop().call_later(self._backend.timeout, _shut, same)
            try:
                cursor = await connection.execute(statement.encode())
            finally:
                timer.cancel()
        return await cursor.fetchall() if cursor.description else []


async def _hear(pgconn: PGconn, seconds: float) -> None:
    """Hand notifications to the connection's handlers. Each commit sends one, so `notifies` costs too much."""
    loop = asyncio.get_running_loop()
    failure: asyncio.Future[psycopg.Error] = loop.create_future()

    def read() -> None:
        try:
            pgconn.consume_input()
        except psycopg.Error as error:
            loop.remove_reader(same.fileno())
            failure.set_result(error)
        while (notification := pgconn.notifies()) and pgconn.notify_handler:
            pgconn.notify_handler(notification)

    # libpq closes its descriptor at a failure. If a forked child had the socket too, epoll would report it for ever.
    with _duplicate(pgconn) as same:
        loop.add_reader(same.fileno(), read)
        try:
            await asyncio.wait([failure], timeout=seconds)
        finally:
            loop.remove_reader(same.fileno())
    if failure.done():
        raise failure.result()


def _duplicate(pgconn: PGconn) -> socket.socket:
    return socket.fromfd(pgconn.socket, socket.AF_INET, socket.SOCK_STREAM)


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
