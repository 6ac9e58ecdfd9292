"""Wakes readers with PostgreSQL's LISTEN. Behind a pooler it is off, and polling finds the commits a little later."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import cast

import psycopg

from turnlog.adapters.store.postgres import CHANNEL, FOR_WORKERS, PostgresBackend
from turnlog.adapters.store.sql import Backend
from turnlog.domain.events.base import Recorded

_RETRY_SECONDS = 1


class ListenRelay:
    def __init__(self, backend: Backend) -> None:
        self._backend = cast(PostgresBackend, backend)
        self._listening = False

    def publish(self, events: Sequence[Recorded]) -> None:
        """The commit itself has sent NOTIFY."""

    async def listen(self, deliver: Callable[[Sequence[Recorded]], None], wake: Callable[[bool], None]) -> None:
        while True:
            with contextlib.suppress(psycopg.Error, OSError):
                connection = await psycopg.AsyncConnection.connect(autocommit=True, **self._backend.options)
                try:
                    if not await _is_direct(connection):
                        return
                    await connection.execute(f"LISTEN {CHANNEL}")
                    self._listening = True
                    async for notification in connection.notifies():
                        if not notification.payload.startswith(self._backend.signature):
                            wake(notification.payload.endswith(FOR_WORKERS))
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


async def _is_direct(connection: psycopg.AsyncConnection[tuple[object, ...]]) -> bool:
    """Whether there is no pooler in between. A pooler reports a made-up process id.

    On a pooler's shared connection, LISTEN would stay in force after we had gone.
    """
    cursor = await connection.execute("SELECT pg_backend_pid()")
    return await cursor.fetchone() == (connection.info.backend_pid,)
