"""One connection to an MCP server, from its start until either side ends it."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from turnlog.adapters.mcp.listing import ListingRepair
from turnlog.adapters.mcp.server_settings import McpServer
from turnlog.adapters.responses import limit_body
from turnlog.adapters.urls import split_login
from turnlog.commands.runtime.logger import get_logger

_MOST_PAGES = 1000


class MessageTooLargeError(httpx2.RequestError):
    """As a `RequestError`, it fails one request, and becomes the cause of that one's error."""


class Connection:
    """Holds the client in a task of its own: the task that opens it must close it, and a turn's task ends too soon."""

    def __init__(self, name: str, config: McpServer) -> None:
        self.client: mcp.Client | None = None
        self.tools: list[mcp.Tool] = []
        self.failure: BaseException | None = None
        self._name, self._config = name, config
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
        tools: dict[str, mcp.Tool] = {}
        cursors: list[str | None] = [None]
        for _ in range(_MOST_PAGES):
            try:
                page = await client.list_tools(cursor=cursors[-1])
            except MCPError:
                if cursors[-1] != "":
                    raise
                get_logger().warning("mcp_empty_cursor_refused", server=self._name, tools=len(tools))
                break
            new = {tool.name: tool for tool in page.tools if tool.name not in tools}
            tools |= new
            # An empty cursor is a cursor like any other. But some servers end with one, and then start again.
            if page.next_cursor is None or (page.next_cursor in cursors and not new):
                break
            cursors.append(page.next_cursor)
        else:
            get_logger().warning("mcp_tools_cut_short", server=self._name, pages=_MOST_PAGES)
        self.tools = list(tools.values())

    async def _hold(self) -> None:
        self._scope.deadline = anyio.current_time() + self._config.connect_timeout
        try:
            with self._scope:
                await self._serve()
            if self._scope.cancelled_caught:
                self.failure = TimeoutError()
        except Exception as error:
            self.failure = error
            while isinstance(self.failure, BaseExceptionGroup):
                self.failure = self.failure.exceptions[0]
        finally:
            self._over.set()
            self._settled.set()

    async def _serve(self) -> None:
        config = self._config
        if not config.url:
            await self._serve_over(self._watched(self._stdio()))
        elif config.type == "sse":
            await self._serve_over(self._watched(self._sse(config.url)))
        else:
            try:
                await self._serve_over(self._streamable_http(config.url))
            except Exception:
                # Other hosts' files don't say which transport an address has, and SSE's usually ends so.
                if self.client or not urlsplit(config.url).path.rstrip("/").endswith("/sse"):
                    raise
                await self._serve_over(self._watched(self._sse(config.url)))

    async def _serve_over(self, transport: AbstractAsyncContextManager[Any]) -> None:
        repair = ListingRepair(self._name)
        async with mcp.Client(transport, cache=None, middleware=[repair], validate_tool_results=False) as client:
            await self.list_tools(client)
            self._scope.deadline = float("inf")
            self.client = client
            self._settled.set()
            await self._over.wait()

    def _stdio(self) -> AbstractAsyncContextManager[Any]:
        config = self._config
        program = mcp.StdioServerParameters(
            command=config.command or "", args=list(config.args), env=config.env, cwd=config.cwd
        )
        # A notebook's or a test runner's `sys.stderr` has no file that a child could write to.
        return stdio_client(program, errlog=sys.__stderr__ or sys.stderr)

    @asynccontextmanager
    async def _streamable_http(self, url: str) -> AsyncIterator[Any]:
        url, http = await self._http_client(url)
        async with (
            http,
            streamable_http_client(
                url,
                http_client=http,
                keep_open_on_network_error=True,
                max_sse_event_size=self._config.max_message_bytes,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _sse(self, url: str) -> AsyncIterator[Any]:
        url, http = await self._http_client(url)

        def made(headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
            return http

        async with sse_client(
            url, httpx_client_factory=made, max_sse_event_size=self._config.max_message_bytes
        ) as streams:
            yield streams

    async def _http_client(self, url: str) -> tuple[str, httpx2.AsyncClient]:
        url, login = split_login(url)
        headers = httpx2.Headers(self._config.headers)
        headers.update(login)
        timeout = httpx2.Timeout(self._config.connect_timeout, read=None)
        hooks = {"response": [self._limit]}
        # In a thread, since loading the certificates reads files.
        return url, await asyncio.to_thread(httpx2.AsyncClient, headers=headers, timeout=timeout, event_hooks=hooks)

    async def _limit(self, response: httpx2.Response) -> None:
        """The stream that a GET opens carries many messages, and the client library limits each of those."""
        is_stream = response.is_success and "text/event-stream" in response.headers.get("content-type", "")
        if not (is_stream and response.request.method == "GET"):
            most = self._config.max_message_bytes
            message = f"The server's answer has more than {most:,} bytes (max_message_bytes)."
            limit_body(response, most, partial(MessageTooLargeError, message))

    @asynccontextmanager
    async def _watched(self, transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        """Mark the end of the server's output. Otherwise an idle server's death would fail the next call."""
        async with transport as (output, requests):
            forward, replies = anyio.create_memory_object_stream[Any]()

            async def watch() -> None:
                with forward:
                    async for message in output:
                        await forward.send(message)
                self._over.set()

            with replies:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(watch)
                    yield replies, requests
                    tasks.cancel_scope.cancel()
