"""One connection to an MCP server, from its start until either side ends it."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from turnlog.adapters.mcp.config import McpServer

_MOST_PAGES = 100


class Connection:
    """Holds the client in a task of its own: the task that opens it must close it, and a turn's task ends too soon."""

    def __init__(self, config: McpServer) -> None:
        self.client: mcp.Client | None = None
        self.tools: list[mcp.Tool] = []
        self.failure: BaseException | None = None
        self._config = config
        self._settled = asyncio.Event()
        self._over = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold(), name="turnlog-mcp")

    @property
    def over(self) -> bool:
        return self._over.is_set()

    async def ready(self) -> mcp.Client | None:
        """Wait for the connection, and return its client, or None if the server could not be reached."""
        await self._settled.wait()
        return self.client

    def close(self) -> None:
        self._over.set()
        if self.client is None:
            self._scope.cancel()

    async def list_tools(self, client: mcp.Client) -> None:
        tools: list[mcp.Tool] = []
        cursor = None
        for _ in range(_MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        self.tools = tools

    async def _hold(self) -> None:
        self._scope.deadline = anyio.current_time() + self._config.connect_timeout
        try:
            with self._scope:
                async with mcp.Client(self._transport(), cache=None) as client:
                    await self.list_tools(client)
                    self._scope.deadline = float("inf")
                    self.client = client
                    self._settled.set()
                    await self._over.wait()
            if self._scope.cancelled_caught:
                self.failure = TimeoutError()
        except Exception as error:
            self.failure = error
            while isinstance(self.failure, BaseExceptionGroup):
                self.failure = self.failure.exceptions[0]
        finally:
            self._over.set()
            self._settled.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        config = self._config
        if config.url:
            timeout = httpx2.Timeout(config.connect_timeout, read=None)
            # In a thread, since loading the certificates reads files.
            http = await asyncio.to_thread(httpx2.AsyncClient, headers=config.headers, timeout=timeout)
            async with (
                http,
                streamable_http_client(config.url, http_client=http, keep_open_on_network_error=True) as pair,
            ):
                yield pair
            return
        program = mcp.StdioServerParameters(
            command=config.command or "", args=list(config.args), env=config.env, cwd=config.cwd
        )
        # A notebook's or a test runner's `sys.stderr` has no file that a child could write to.
        async with stdio_client(program, errlog=sys.__stderr__ or sys.stderr) as (output, requests):
            forward, replies = anyio.create_memory_object_stream[Any]()

            async def watch() -> None:
                """Forward the output, and mark its end. Otherwise an idle process's death would fail the next call."""
                with forward:
                    async for message in output:
                        await forward.send(message)
                self._over.set()

            with replies:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(watch)
                    yield replies, requests
                    tasks.cancel_scope.cancel()
