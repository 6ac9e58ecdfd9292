"""An MCP server with awkward results and pages, on the port in its argument. The header `pages` picks its paging."""

import sys

import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.shared.exceptions import MCPError
from starlette.responses import Response
from starlette.routing import Mount, Route

RECEIPT = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = {
    "reply": types.Tool(name="reply", input_schema={"type": "object"}),
    "pay": types.Tool(name="pay", input_schema={"type": "object"}, output_schema=RECEIPT),
    "fail": types.Tool(name="fail", input_schema={"type": "object"}),
}
# From a cursor to its page's tool and the next cursor.
PAGES = {
    "plain": {None: ("reply", "2"), "2": ("pay", "3"), "3": ("fail", None)},
    "empty-cursor": {None: ("reply", ""), "": ("pay", "3"), "3": ("fail", None)},
    "starts-again": {None: ("reply", "2"), "2": ("pay", "3"), "3": ("fail", ""), "": ("reply", "2")},
    "refuses-empty": {None: ("reply", "2"), "2": ("pay", "3"), "3": ("fail", "")},
    "ends-empty": {None: ("reply", "2"), "2": ("pay", "3"), "3": ("fail", ""), "": (None, "")},
}


async def list_tools(ctx, params):
    mode, cursor = ctx.request.headers.get("pages", "plain"), params and params.cursor
    if mode == "endless":
        name, following = "reply", f"{cursor}+"
    elif cursor in PAGES[mode]:
        name, following = PAGES[mode][cursor]
    else:
        raise MCPError(types.INVALID_PARAMS, "Invalid cursor")
    return types.ListToolsResult(tools=[TOOLS[name]] if name else [], next_cursor=following)


async def call_tool(ctx, params):
    """The arguments say what to answer."""
    asked = params.arguments
    if params.name == "fail":
        raise MCPError(asked["code"], asked["message"])
    if "header" in asked:
        asked = {"texts": ctx.request.headers.getlist(asked["header"])}
    if "size" in asked:
        asked = {"texts": ["x" * asked["size"]]}
    content = [types.TextContent(text=text) for text in asked.get("texts", ())]
    data = {"structured_content": asked["data"]} if "data" in asked else {}
    return types.CallToolResult(content=content, is_error=asked.get("error", False), **data)


server = Server("odd", on_list_tools=list_tools, on_call_tool=call_tool)
sse = SseServerTransport("/messages/")


async def connect_sse(request):
    async with sse.connect_sse(request.scope, request.receive, request._send) as streams:
        await server.run(*streams, server.create_initialization_options())
    return Response()


def garbling(app):
    """The SDK sends only valid results, so a block with the text GARBLE is given an unknown type on its way out."""

    async def garbled(scope, receive, send):
        async def pass_on(message):
            if b"GARBLE" in message.get("body", b""):
                message = {**message, "body": message["body"].replace(b'"type":"text"', b'"type":"smog"')}
            await send(message)

        await app(scope, receive, pass_on)

    return garbled


if __name__ == "__main__":
    app = server.streamable_http_app()
    app.routes.extend([Route("/sse", connect_sse), Mount("/messages/", sse.handle_post_message)])
    uvicorn.run(garbling(app), host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
