"""A leaner route than `sdk`: it takes the events of `create(stream=True)`, and puts the reply together by hand."""

from collections.abc import AsyncIterator
from typing import Any

from benchmarks.serving.servers import API, MODEL, chat_server
from benchmarks.serving.servers.sdk import TOOLS, client, exchange

_Pieces = AsyncIterator[tuple[str, str]]
"""Each is `text`, `call_id` or `arguments`, and a piece of that."""


async def _messages(history: list[Any]) -> _Pieces:
    request = {"model": MODEL, "max_tokens": 1_000, "messages": history, "tools": TOOLS}
    async for event in await client.messages.create(**request, stream=True):
        if event.type == "content_block_delta":
            yield (
                ("text", event.delta.text)
                if event.delta.type == "text_delta"
                else ("arguments", event.delta.partial_json)
            )
        elif event.type == "content_block_start" and event.content_block.type == "tool_use":
            yield "call_id", event.content_block.id


async def _chat(history: list[Any]) -> _Pieces:
    async for chunk in await client.chat.completions.create(model=MODEL, messages=history, tools=TOOLS, stream=True):
        for choice in chunk.choices:
            if choice.delta.content:
                yield "text", choice.delta.content
            for call in choice.delta.tool_calls or ():
                yield "call_id", call.id or ""
                yield "arguments", call.function.arguments


async def _responses(history: list[Any]) -> _Pieces:
    async for event in await client.responses.create(model=MODEL, input=history, tools=TOOLS, stream=True):
        if event.type == "response.output_text.delta":
            yield "text", event.delta
        elif event.type == "response.function_call_arguments.delta":
            yield "arguments", event.delta
        elif event.type == "response.output_item.added" and event.item.type == "function_call":
            yield "call_id", event.item.call_id


async def _answer(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    while True:
        reply = {"text": "", "call_id": "", "arguments": ""}
        async for kind, piece in {"anthropic": _messages, "chat": _chat, "responses": _responses}[API](history):
            reply[kind] += piece
            if kind == "text":
                yield piece
        if not reply["call_id"]:
            return
        history += exchange(*reply.values())


server = chat_server(_answer)
