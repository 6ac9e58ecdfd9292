"""The tools of the MCP servers that an application names."""

import asyncio
import hashlib
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

import mcp
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from pydantic import ValidationError

from turnlog.adapters.mcp import results
from turnlog.adapters.mcp.connection import Connection, MessageTooLargeError
from turnlog.adapters.mcp.server_settings import McpServer
from turnlog.commands.agent.context import ToolContext
from turnlog.commands.agent.tool_offer import ToolOffer
from turnlog.commands.agent.tools import Tool
from turnlog.commands.ports.model import ToolSpec
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.turn.tool_calls import ToolOutput

RELIST_SECONDS = 60.0
RETRY_SECONDS = 5.0


class McpToolbox:
    def __init__(self, servers: Mapping[str, McpServer]) -> None:
        self._servers = [_Server(name, config) for name, config in servers.items() if not config.disabled]

    async def tools(self) -> Sequence[Tool]:
        listings = await asyncio.gather(*(server.listing() for server in self._servers))
        tools: dict[str, Tool] = {}
        for server, listing in zip(self._servers, listings, strict=True):
            for remote in listing:
                name, repeat = _legal(server.config.prefix + remote.name), 0
                while name in tools:
                    repeat += 1
                    name = _legal(f"{server.name}_{remote.name}" + (f"_{repeat}" if repeat > 1 else ""))
                tools[name] = server.tool(name, remote)
        down = [server.name for server in self._servers if not server.is_listed]
        return ToolOffer(
            tools.values(), (f"The MCP server {name} can't be reached, so its tools are missing." for name in down)
        )

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self._servers))


class _Server:
    def __init__(self, name: str, config: McpServer) -> None:
        self.name, self.config = name, config
        self._connection: Connection | None = None
        self._known: list[mcp.Tool] | None = None
        self._check_at = 0.0
        self._timed_out = False
        self._unknown: dict[str, list[str]] = {}
        """For each setting, its names that match no tool. A typo in `needs_approval` makes every tool need approval."""
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_listed(self) -> bool:
        return self._known is not None

    async def listing(self) -> list[mcp.Tool]:
        """The last known tools stay on offer while the server is down, so a turn waits only for the first list."""
        due = time.monotonic() >= self._check_at
        if self._known is None and not self._timed_out:
            await self._connect()
        elif due:
            self._check_at = time.monotonic() + (RETRY_SECONDS if self._known is None else RELIST_SECONDS)
            self._keep(asyncio.create_task(self._relist()))
        self._check_names()
        return [tool for tool in self._known or () if self._is_offered(tool)]

    def tool(self, name: str, remote: mcp.Tool) -> Tool:
        async def run(context: ToolContext, arguments: dict[str, Any]) -> ToolOutput:
            return await self._call(remote.name, arguments)

        names = self._names(remote)
        return Tool(
            spec=ToolSpec(name, remote.description or remote.title or "", {"properties": {}, **remote.input_schema}),
            run=run,
            needs_approval="needs_approval" in self._unknown or _covers(self.config.needs_approval, names),
            idempotent=_covers(self.config.idempotent, names),
        )

    async def aclose(self) -> None:
        if self._connection:
            self._connection.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._connection, self._known, self._timed_out = None, None, False

    def _is_offered(self, remote: mcp.Tool) -> bool:
        chosen = self.config.tools is None or remote.name in self.config.tools
        return chosen and not _covers(self.config.exclude_tools, {"*", *self._names(remote)})

    def _names(self, remote: mcp.Tool) -> set[str]:
        """What a setting may call a tool: the server's name for it, or one that a model might be given."""
        return {remote.name, _legal(self.config.prefix + remote.name), _legal(f"{self.name}_{remote.name}")}

    def _check_names(self) -> None:
        if self._known is None:
            return
        own = {tool.name for tool in self._known}
        offered = {name for tool in self._known for name in self._names(tool)}
        unknown = {}
        known = {"tools": own, "exclude_tools": {"*", *offered}, "needs_approval": offered, "idempotent": offered}
        for setting, names in known.items():
            chosen = getattr(self.config, setting)
            if isinstance(chosen, tuple) and (missing := sorted(set(chosen) - names)):
                unknown[setting] = missing
        if unknown and unknown != self._unknown:
            get_logger().warning("mcp_tools_unknown", server=self.name, **unknown)
        self._unknown = unknown

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _connect(self) -> tuple[Connection, mcp.Client | None]:
        if self._connection is None or self._connection.over:
            self._connection = Connection(self.name, self.config)
            self._keep(self._connection.task)
        connection = self._connection
        client = await connection.ready()
        if client is None:
            self._timed_out = isinstance(connection.failure, TimeoutError)
            # The error's text may quote a URL with a key in it.
            get_logger().warning("mcp_server_unreachable", server=self.name, cause=type(connection.failure).__name__)
        elif self._known is not connection.tools:
            self._known, self._check_at = connection.tools, time.monotonic() + RELIST_SECONDS
        return connection, client

    async def _relist(self) -> None:
        connection, client = await self._connect()
        if client is None:
            return
        try:
            async with asyncio.timeout(self.config.connect_timeout):
                await connection.list_tools(client)
            self._known = connection.tools
        except SessionNotFoundError:
            connection.close()
        except Exception as error:
            get_logger().warning("mcp_tools_not_listed", server=self.name, cause=type(error).__name__)

    async def _call(self, name: str, arguments: dict[str, Any], *, again: bool = True) -> ToolOutput:
        connection, client = await self._connect()
        if client is None:
            return ToolOutput(f"The MCP server {self.name} can't be reached, so {name} did not run.", "error")
        try:
            result = await client.call_tool(name, arguments, read_timeout_seconds=self.config.timeout)
        except RequestTimeoutError:
            return ToolOutput(
                f"{name} gave no result in {self.config.timeout:g} s. It may have taken effect.", "unknown"
            )
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, MessageTooLargeError):
                return results.without_result(name, str(error.__cause__))
            if self.config.command:  # Over HTTP, the client's other calls may still succeed.
                connection.close()
            return ToolOutput(
                f"The MCP server {self.name} went away during {name}, which may have taken effect.", "error"
            )
        except SessionNotFoundError:  # The server restarted, and turned the call away without running it.
            connection.close()
            if again:
                return await self._call(name, arguments, again=False)
            return ToolOutput(f"The MCP server {self.name} keeps no session, so {name} did not run.", "error")
        except MCPError as error:
            return results.from_error(self.name, name, error)
        except ValidationError:
            return results.without_result(name, "The server's answer does not follow the protocol.")
        return results.from_result(name, result, fits_schema=await self._fits_schema(client, name, result))

    async def _fits_schema(self, client: mcp.Client, name: str, result: mcp.types.CallToolResult) -> bool:
        """Checked apart from the call, since the client's own check would throw the result away."""
        if result.is_error:
            return True
        try:
            async with asyncio.timeout(self.config.connect_timeout):  # It may list the tools again.
                await client.session.validate_tool_result(name, result)
        except Exception as error:
            get_logger().warning("mcp_result_invalid", server=self.name, tool=name, cause=type(error).__name__)
            return False
        return True


def _covers(choice: bool | tuple[str, ...], names: set[str]) -> bool:
    return choice if isinstance(choice, bool) else not names.isdisjoint(choice)


def _legal(name: str) -> str:
    """MCP allows dots and 128 characters in a name, and model providers don't."""
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return legal if 0 < len(legal) <= 64 else f"{legal[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
