"""Running the service on uvicorn, and stopping it without cutting a turn short."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from turnlog.domain.errors import ConfigurationError, UnavailableError

_BACKLOG = 4_096
_LAST_WRITES_SECONDS = 2
_IDLE_CONNECTION_SECONDS = 75
"""Longer than proxies keep idle connections, or one could send a request on a connection that we are closing."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the caller, which must also drain the turns."""
        yield


def bind(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, *_, address = min(found, key=lambda option: option[0] != socket.AF_INET)
        bound = socket.create_server(address[:2], family=family, backlog=_BACKLOG)
    except (socket.gaierror, UnicodeError):
        raise ConfigurationError(f"{host!r} is not an address or a known host's name.") from None
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise UnavailableError(f"Can't listen on {host}:{port}: {reason}. Try another --port or --host.") from None
    # asyncio switches Nagle's algorithm off only for sockets that name their protocol. It would delay frames by 40 ms.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())


@asynccontextmanager
async def serving(
    service: ASGIApp, listener: socket.socket, app: AbstractAsyncContextManager[Any] | None = None
) -> AsyncIterator[None]:
    """Open `app` and serve. On leaving, stop listening first, so that subscribers go on reading while `app` drains."""
    logging.getLogger("uvicorn.error").addFilter(_not_a_broken_off_stream)
    config = uvicorn.Config(
        service,
        http="h11",  # The other parser, which uvicorn would take if installed, has no limit on a request's headers.
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
    )
    server = _Server(config)
    async with AsyncExitStack() as stack:
        stack.callback(listener.close)
        opened = await stack.enter_async_context(AsyncExitStack())
        if app:
            await opened.enter_async_context(app)
        task = asyncio.create_task(server.serve([listener]))
        try:
            while not server.started and not task.done():
                await asyncio.sleep(0.005)
            if task.done():
                task.result()
            yield
        finally:
            server.should_exit = True
            await _requests_answered(server)
            await opened.aclose()
            await asyncio.wait([task], timeout=_LAST_WRITES_SECONDS if app else 0)
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([task], timeout=_LAST_WRITES_SECONDS)
            task.cancel()


async def _requests_answered(server: uvicorn.Server) -> None:
    """Stop taking requests, and wait a short while for those in flight to start their responses."""
    for listening in getattr(server, "servers", ()):
        listening.close()
    connections = server.server_state.connections
    for connection in list(connections):
        connection.shutdown()
    for _ in range(_LAST_WRITES_SECONDS * 50):
        cycles = (getattr(connection, "cycle", None) for connection in connections)
        if all(cycle is None or cycle.response_started for cycle in cycles):
            return
        await asyncio.sleep(0.02)


def _not_a_broken_off_stream(record: logging.LogRecord) -> bool:
    """`EventStream` breaks a connection off on purpose, which uvicorn takes for a fault."""
    return "returned without completing response" not in str(record.msg)
