"""`turnlog serve` with the real Anthropic SDK. The provider and the clients are bare sockets in this process."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.service import NO_QUOTAS, Service, serving
from benchmarks.systems import Opened, Stores
from benchmarks.workload import Turn


def _frame(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


async def _provider(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    body = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
    content = body["messages"][0]["content"]
    turn, part = Turn.of(content if isinstance(content, str) else content[0]["text"]), int(len(body["messages"]) > 1)
    usage = {"input_tokens": 60, "output_tokens": 100}
    message = {"id": "msg", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
    writer.write(_frame("message_start", message={**message, "usage": usage}))
    writer.write(_frame("content_block_start", index=0, content_block={"type": "text", "text": ""}))
    async for delta in turn.deltas(part):
        writer.write(_frame("content_block_delta", index=0, delta={"type": "text_delta", "text": delta}))
    writer.write(_frame("content_block_stop", index=0))
    if not part:
        call = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {}}
        arguments = {"type": "input_json_delta", "partial_json": json.dumps({"number": turn.number})}
        writer.write(_frame("content_block_start", index=1, content_block=call))
        writer.write(_frame("content_block_delta", index=1, delta=arguments) + _frame("content_block_stop", index=1))
    writer.write(_frame("message_delta", delta={"stop_reason": "end_turn" if part else "tool_use"}, usage=usage))
    writer.write(_frame("message_stop"))
    writer.close()


async def _run(service: Service, turn: Turn) -> None:
    reader, writer = await service.subscribe(await service.start(turn.message))
    async for line in reader:
        if line.startswith(b"data:") and (frame := json.loads(line[5:]))["event_type"] == "TextDeltaEvent":
            turn.saw(frame["data"]["text"])
    writer.close()


@asynccontextmanager
async def opened(stores: Stores) -> AsyncIterator[Opened]:
    async with await asyncio.start_server(_provider, "127.0.0.1", 0, backlog=1_000) as provider:
        url = f"http://127.0.0.1:{provider.sockets[0].getsockname()[1]}"
        async with serving(
            stores.dsn, "--model", "anthropic", ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="k", **NO_QUOTAS
        ) as service:
            yield Opened(lambda turn: _run(service, turn))
