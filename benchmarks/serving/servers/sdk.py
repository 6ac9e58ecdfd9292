"""The bare SDK route: the SDK's `stream` helper in FastAPI, with a tool loop of its own. It stores nothing."""

import json
from collections.abc import AsyncIterator
from typing import Any

from benchmarks.serving.servers import API, MODEL, chat_server
from benchmarks.workload import tool_result

_SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
_LOOKUP = {"name": "lookup", "description": "Give a kilobyte of text."}
TOOLS = {
    "anthropic": [{**_LOOKUP, "input_schema": _SCHEMA}],
    "chat": [{"type": "function", "function": {**_LOOKUP, "parameters": _SCHEMA}}],
    "responses": [{"type": "function", **_LOOKUP, "parameters": _SCHEMA}],
}[API]
client: Any
if API == "anthropic":
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic()
else:
    from openai import AsyncOpenAI

    client = AsyncOpenAI()


def exchange(said: str, call_id: str, arguments: str) -> list[Any]:
    """A reply that calls the tool, and the tool's result, for the history."""
    parsed, function = json.loads(arguments), {"name": "lookup", "arguments": arguments}
    result = tool_result(**parsed)
    if API == "anthropic":
        use = {"type": "tool_use", "id": call_id, "name": "lookup", "input": parsed}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": said}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ]
    if API == "chat":
        call = {"type": "function", "id": call_id, "function": function}
        return [
            {"role": "assistant", "content": said, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    return [
        {"role": "assistant", "content": said},
        {"type": "function_call", "call_id": call_id, **function},
        {"type": "function_call_output", "call_id": call_id, "output": result},
    ]


async def _messages(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    while True:
        async with client.messages.stream(model=MODEL, max_tokens=1_000, messages=history, tools=TOOLS) as stream:
            async for text in stream.text_stream:
                yield text
            said, *calls = (await stream.get_final_message()).content
        if not calls:
            return
        history += exchange(said.text, calls[0].id, json.dumps(calls[0].input))


async def _chat(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    while True:
        async with client.chat.completions.stream(model=MODEL, messages=history, tools=TOOLS) as stream:
            async for event in stream:
                if event.type == "content.delta" and event.delta:
                    yield event.delta
            reply = (await stream.get_final_completion()).choices[0].message
        if not reply.tool_calls:
            return
        history += exchange(reply.content, reply.tool_calls[0].id, reply.tool_calls[0].function.arguments)


async def _responses(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    while True:
        async with client.responses.stream(model=MODEL, input=history, tools=TOOLS) as stream:
            async for event in stream:
                if event.type == "response.output_text.delta":
                    yield event.delta
            reply = await stream.get_final_response()
        if (call := reply.output[-1]).type != "function_call":
            return
        history += exchange(reply.output_text, call.call_id, call.arguments)


server = chat_server({"anthropic": _messages, "chat": _chat, "responses": _responses}[API])
