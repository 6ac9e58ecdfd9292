"""An MCP server process: on stdio, or with a port as its argument on HTTP."""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="process.id")
def pid() -> int:
    return os.getpid()


@server.tool()
def secret(ctx: Context) -> str:
    return os.environ.get("GIVEN") or ctx.request_context.request.headers["authorization"]


@server.tool()
def refuse() -> str:
    raise ToolError("out of stock")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang() -> str:
    await asyncio.sleep(600)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
