"""The workload's two replies as the events of each API. Deltas have the shapes and sizes that providers send."""

import json
from collections.abc import AsyncIterator
from typing import Any

from benchmarks.workload import Turn, tool_result

Json = dict[str, Any]


def _named(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, separators=(',', ':'))}\n\n".encode()


def _asked(items: list[Json]) -> tuple[Turn, int]:
    """The turn, and which of its two replies is due."""
    question = next(item for item in items if item.get("role") == "user")
    content = question["content"]
    turn, part = Turn.of(content if isinstance(content, str) else content[0]["text"]), int(items[-1] is not question)
    if part and tool_result(turn.number) not in json.dumps(items[-1]):
        raise AssertionError(f"The second request of turn {turn.number} lacks its tool's result: {items[-1]}")
    return turn, part


def _arguments(turn: Turn) -> str:
    return json.dumps({"number": turn.number})


async def messages(body: Json) -> AsyncIterator[bytes]:
    turn, part = _asked(body["messages"])
    usage = {"input_tokens": 60, "output_tokens": 100}
    message = {"id": f"msg_{turn.number}_{part}", "type": "message", "role": "assistant", "model": body["model"]}
    yield _named("message_start", message={**message, "content": [], "usage": usage})
    yield _named("content_block_start", index=0, content_block={"type": "text", "text": ""})
    async for delta in turn.deltas(part):
        yield _named("content_block_delta", index=0, delta={"type": "text_delta", "text": delta})
    yield _named("content_block_stop", index=0)
    if not part:
        call = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {}}
        yield _named("content_block_start", index=1, content_block=call)
        yield _named(
            "content_block_delta", index=1, delta={"type": "input_json_delta", "partial_json": _arguments(turn)}
        )
        yield _named("content_block_stop", index=1)
    yield _named("message_delta", delta={"stop_reason": "end_turn" if part else "tool_use"}, usage=usage)
    yield _named("message_stop")


async def chat_completions(body: Json) -> AsyncIterator[bytes]:
    turn, part = _asked(body["messages"])
    about = {"id": f"chatcmpl-{turn.number}-{part}", "object": "chat.completion.chunk", "created": 1_790_000_000}
    about |= {"model": body["model"], "service_tier": "default", "system_fingerprint": "fp_0123456789"}

    def chunk(delta: Json | None, finish: str | None = None, usage: Json | None = None) -> bytes:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
        return f"data: {json.dumps({**about, 'choices': choices, 'usage': usage}, separators=(',', ':'))}\n\n".encode()

    yield chunk({"role": "assistant", "content": "", "refusal": None})
    async for delta in turn.deltas(part):
        yield chunk({"content": delta})
    if not part:
        function = {"name": "lookup", "arguments": _arguments(turn)}
        yield chunk({"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]})
    yield chunk({}, "stop" if part else "tool_calls")
    yield chunk(None, usage={"prompt_tokens": 60, "completion_tokens": 100, "total_tokens": 160})
    yield b"data: [DONE]\n\n"


async def responses(body: Json) -> AsyncIterator[bytes]:
    turn, part = _asked(body["input"])
    count = 0

    def event(kind: str, **fields: Any) -> bytes:
        nonlocal count
        count += 1
        return _named(f"response.{kind}", sequence_number=count, **fields)

    response = {"id": f"resp_{turn.number}_{part}", "object": "response", "created_at": 1_790_000_000}
    response |= {"model": body["model"], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    message = {"id": f"msg_{turn.number}_{part}", "type": "message", "role": "assistant"}
    place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    said: Json = {"type": "output_text", "text": "", "annotations": []}
    yield event("created", response={**response, "status": "in_progress", "output": []})
    yield event("output_item.added", output_index=0, item={**message, "status": "in_progress", "content": []})
    yield event("content_part.added", **place, part=said)
    async for delta in turn.deltas(part):
        said["text"] += delta
        yield event("output_text.delta", **place, delta=delta, logprobs=[])
    output: list[Json] = [{**message, "status": "completed", "content": [said]}]
    yield event("output_text.done", **place, text=said["text"], logprobs=[])
    yield event("content_part.done", **place, part=said)
    yield event("output_item.done", output_index=0, item=output[0])
    if not part:
        call = {"id": "fc_1", "type": "function_call", "call_id": "call_1", "name": "lookup"}
        output.append({**call, "status": "completed", "arguments": _arguments(turn)})
        yield event("output_item.added", output_index=1, item={**call, "status": "in_progress", "arguments": ""})
        yield event("function_call_arguments.delta", item_id="fc_1", output_index=1, delta=_arguments(turn))
        yield event("output_item.done", output_index=1, item=output[1])
    usage: Json = {"input_tokens": 60, "output_tokens": 100, "total_tokens": 160}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    yield event("completed", response={**response, "status": "completed", "output": output, "usage": usage})
