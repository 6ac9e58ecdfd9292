"""The provider's SDK in a FastAPI route, with a tool loop of its own. It stores nothing."""

import json
from collections.abc import AsyncIterator
from typing import Any

from benchmarks.serving.servers import API, MODEL, chat_server
from benchmarks.workload import tool_result

_SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
_LOOKUP = {"name": "lookup", "description": "Give a kilobyte of text."}
client: Any
if API == "anthropic":
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic()
else:
    from openai import AsyncOpenAI

    client = AsyncOpenAI()


async def _messages(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    tools = [{**_LOOKUP, "input_schema": _SCHEMA}]
    while True:
        async with client.messages.stream(model=MODEL, max_tokens=1_000, messages=history, tools=tools) as stream:
            async for text in stream.text_stream:
                yield text
            reply = await stream.get_final_message()
        if reply.stop_reason != "tool_use":
            return
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": tool_result(**call.input)}
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


async def _chat(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    tools = [{"type": "function", "function": {**_LOOKUP, "parameters": _SCHEMA}}]
    while True:
        said, call = "", None
        async for chunk in await client.chat.completions.create(
            model=MODEL, messages=history, tools=tools, stream=True
        ):
            for choice in chunk.choices:
                if text := choice.delta.content:
                    said += text
                    yield text
                if choice.delta.tool_calls:
                    call = choice.delta.tool_calls[0]
        if call is None:
            return
        history += [
            {"role": "assistant", "content": said, "tool_calls": [call.model_dump(exclude={"index"})]},
            {"role": "tool", "tool_call_id": call.id, "content": tool_result(**json.loads(call.function.arguments))},
        ]


async def _responses(message: str) -> AsyncIterator[str]:
    history: list[Any] = [{"role": "user", "content": message}]
    tools = [{"type": "function", **_LOOKUP, "parameters": _SCHEMA}]
    while True:
        async for event in await client.responses.create(model=MODEL, input=history, tools=tools, stream=True):
            if event.type == "response.output_text.delta":
                yield event.delta
            elif event.type == "response.completed":
                history += event.response.output
        if (call := history[-1]).type != "function_call":
            return
        result = tool_result(**json.loads(call.arguments))
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


server = chat_server({"anthropic": _messages, "chat": _chat, "responses": _responses}[API])
