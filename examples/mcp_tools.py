"""An MCP server's tools in a turn. This file is both sides. Run it: python examples/mcp_tools.py"""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any

from mcp.server import MCPServer

from turnlog import Turnlog
from turnlog.testing import ScriptedModel, ToolCall

server = MCPServer("orders", log_level="WARNING")


@server.tool()
def order_status(order_id: str) -> str:
    """Where an order is."""
    return f"Order {order_id} ships today."


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    """Stands in for a model, so that this runs with no key."""
    last = request.messages[-1]
    yield last.text if last.role == "tool" else ToolCall("order_status", {"order_id": "17"})


async def main() -> None:
    servers = {"orders": {"command": sys.executable, "args": [__file__, "--serve"]}}
    async with Turnlog(":memory:", model=ScriptedModel(script), mcp_servers=servers) as app:
        outcome = await app.as_user(tenant_id="shop", user_id="u1").ask("Where is order 17?")
        print(outcome.text)


if __name__ == "__main__":
    if "--serve" in sys.argv:
        server.run()
    else:
        asyncio.run(main())
