"""The floor: bare sockets on uvloop, which parse each delta and pass it on. `python -m … PORT` runs it.

It trusts the benchmark's provider to end each HTTP chunk with an event, and handles no error.
"""

import asyncio
import json
import os
import sys
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

import uvloop

from benchmarks.serving.servers import API, MODEL
from benchmarks.workload import tool_result

_PATH = {"anthropic": "messages", "chat": "chat/completions", "responses": "responses"}[API]


def _text(event: dict[str, Any]) -> Any:
    if API == "chat":
        return event["choices"] and event["choices"][0]["delta"].get("content")
    if API == "responses":
        return event["type"] == "response.output_text.delta" and event["delta"]
    return event.get("delta", {}).get("text")


async def _relay(history: list[Any], client: asyncio.StreamWriter) -> None:
    body = json.dumps({"model": MODEL, "input" if API == "responses" else "messages": history})
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(os.environ["OPENAI_BASE_URL"]).port)
    with closing(writer):
        writer.write(f"POST /v1/{_PATH} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        while (line := await reader.readline()) not in (b"0\r\n", b""):
            if line.startswith(b"data: {") and (text := _text(json.loads(line[6:]))):
                client.write(f"data: {json.dumps({'delta': text})}\n\n".encode())


async def _chat(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        message = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))["message"]
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
        question = {"role": "user", "content": message}
        await _relay([question], writer)
        await _relay([question, {"role": "tool", "content": tool_result(int(message.split()[0]))}], writer)


async def _serve(port: int) -> None:
    await (await asyncio.start_server(_chat, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
