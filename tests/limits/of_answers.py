"""Trials of the limits on what a model, a tool or another server gives."""

import asyncio
import json
import re
from contextlib import closing, suppress
from itertools import chain, repeat

import httpx2

from tests.adapters.mcp.raw_server import RESULTS
from tests.limits.bench import Refusal, Trials
from tests.support.speech import speech_server
from tests.support.strict_provider import Flood, StrictProvider, Text, Usage
from tests.support.strict_provider.wires import ChatWire
from tests.support.turns import collect, of_type
from turnlog import Delegate, ToolContext
from turnlog.adapters.speech.port import SpeechError
from turnlog.adapters.speech.server import SpeechServer
from turnlog.adapters.wdk.sites import address_of
from turnlog.adapters.wdk.transport import Transport, WdkTimeouts, new_client
from turnlog.domain.strategy.errors import WdkError
from turnlog.events import ExtensionEvent
from turnlog.testing import ToolCall

trials = Trials()


def pieces(unit, size, step=2**16):
    return chain(repeat(unit * step, size // step), [unit * (size % step)] if size % step else [])


async def give(size: int) -> str:
    """Give a result of this size."""
    return "x" * size


async def chatter(size: int, ctx: ToolContext) -> str:
    """Emit this much."""
    for piece in pieces("x", size):
        await ctx.emit(ExtensionEvent(name="", payload=piece))
    return "Done."


TOOLS = {"tools": [give, chatter]}


async def call(bench, name, *, times=1, **arguments):
    async def script(request):
        for item in repeat(ToolCall(name, arguments), times) if request.messages[-1].role == "user" else ["Done."]:
            yield item

    results = of_type(await collect(bench.client, (await bench.ask(script=script)).operation_id), "tool_call_end")
    assert len(results) == times
    if results[0].outcome != "ok":
        raise Refusal(results[0].result)


@trials.of("Model calls in a turn", far=10**6, arguments=TOOLS)
async def model_calls(bench, size):
    replies = chain(repeat(ToolCall("give", {"size": 1}), size - 1), ["Done."])

    async def script(request):
        yield next(replies)

    await bench.ask(script=script)


@trials.of("One model call's time", sizes=(0.1, 5.1, 10**6), arguments={"model_timeout_seconds": 5})
async def model_time(bench, size):
    async def script(request):
        for _ in range(round(size * 10)):
            yield "."
            await asyncio.sleep(0.1)

    await bench.ask(script=script)


@trials.of("A model's reply, or what one tool call emits", megabytes=700)
async def reply(bench, size):
    async def script(request):
        for piece in pieces("x", size - 16):  # The item that ends the reply counts as a piece too.
            yield piece

    await bench.ask(script=script)


@trials.of("A model's reply, or what one tool call emits", arguments=TOOLS)
async def emitted(bench, size):
    await call(bench, "chatter", size=size)


@trials.of("A provider's response, decompressed")
async def response(bench, size):
    async def connected():
        provider = bench.stack.enter_context(StrictProvider())
        await bench.open(model=provider.model("chat"), name="connected")
        return provider

    def body():
        """Words, with comments between them that fill it up."""
        wire = ChatWire({"model": "padded"}, Usage())
        word, end = ("".join(events).encode() for events in (wire.write(Text("word ")), wire.end("end_turn")))
        block = word + b":".ljust(2**16) + b"\n\n"
        blocks, rest = divmod(size - len(end) - 2, len(block))
        return chain(repeat(block, blocks), [b":" * rest + b"\n\n", end])

    (await bench.once(connected)).queue(Flood(body()))
    await bench.ask()


@trials.of("Tool calls in one reply", arguments=TOOLS)
async def tool_calls(bench, size):
    await call(bench, "give", times=size, size=1)


async def delegate(levels: int) -> Delegate:
    """Delegate to a child, which does the same until no level is left."""
    return Delegate("generic", str(levels - 1))


async def with_children(bench, levels, each):
    async def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            yield next((part.result for part in last.parts if part.result != "Done."), "Done.")
        elif left := int(last.text) if last.text.isdigit() else levels:
            for _ in range(each):
                yield ToolCall("delegate", {"levels": left})
        else:
            yield "Done."

    if (answer := (await bench.ask(script=script)).text) != "Done.":
        raise Refusal(answer)


@trials.of("Depth of child turns", arguments={"tools": [delegate]})
async def child_depth(bench, size):
    await with_children(bench, size, 1)


@trials.of("Children of a turn, at any depth", far=10, arguments={"tools": [delegate]})
async def children(bench, size):
    await with_children(bench, 1, size)


@trials.of("A tool's result", far=12, arguments=TOOLS)
async def tool_result(bench, size):
    await call(bench, "give", size=size)


@trials.of("An extraction block", far=50, arguments={"enable_hms": True})
async def extraction(bench, size):
    async def script(request):
        for piece in chain(["Noted.<MEMORY_EXTRACT>[]"], pieces(" ", size - 2), ["</MEMORY_EXTRACT>"]):
            yield piece

    outcome = await bench.ask(script=script)
    assert outcome.text == "Noted."
    async for logged in bench.app.events():
        if logged.event.type == "diagnostic" and logged.originator_id == outcome.operation_id:
            raise Refusal(logged.event.detail)


async def padded(bench, answer):
    """A server's address. `answer` takes a request's JSON, and gives the reply's JSON and its size."""

    async def handle(reader, writer):
        with closing(writer), suppress(ConnectionError):
            length = re.search(rb"content-length: (\d+)", (await reader.readuntil(b"\r\n\r\n")).lower())
            value, size = answer(json.loads(await reader.readexactly(int(length[1]))) if length else None)
            content = json.dumps(value).encode()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n" + content)
            for piece in pieces(b" ", max(size - len(content), 0)):
                writer.write(piece)
                await writer.drain()

    server = await bench.stack.enter_async_context(await asyncio.start_server(handle, "127.0.0.1", 0))
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@trials.of("An MCP server's answer over HTTP")
async def mcp_answer(bench, size):
    def answer(request):
        results = {**RESULTS, "tools/list": {"tools": [{"name": "fetch", "inputSchema": {"type": "object"}}]}}
        result = results.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
        asked = request["params"]["arguments"]["size"] if request["method"] == "tools/call" else 0
        return {"jsonrpc": "2.0", "id": request.get("id"), **reply}, asked

    async def connected():
        await bench.open(mcp_servers={"padded": await padded(bench, answer)}, name="connected")

    await bench.once(connected)
    await call(bench, "fetch", size=size)


@trials.of("A WDK site's reply", megabytes=700)
async def wdk_reply(bench, size):
    url = await padded(bench, lambda _: ({"id": 1}, size))
    client = await bench.stack.enter_async_context(new_client())

    async def given(value):
        return value

    site, timeouts = address_of("plasmodb", url), WdkTimeouts(60, 1, 0)
    transport = Transport(lambda: given(client), site, lambda: given(None), lambda _: httpx2.Cookies(), timeouts)
    try:
        assert await transport.request("GET", "/users/current") == {"id": 1}
    except WdkError as error:
        raise Refusal(error) from None


@trials.of("A speech server's clip", far=3, megabytes=700)
async def speech_clip(bench, size):
    with speech_server() as server:
        server.answer = 200, b"RIFF....WAVE".ljust(size)
        try:
            await SpeechServer(server.url).synthesize("Hi", None, 1)
        except SpeechError as error:
            raise Refusal(error) from None
