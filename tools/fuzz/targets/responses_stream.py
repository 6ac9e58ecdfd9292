"""OpenAI's Responses stream."""

from typing import Any

from tools.fuzz.provider_stream import StreamCheck
from tools.fuzz.target import Target, to_lines
from turnlog.adapters.models.openai import OpenAIModel


def text_place(event: Any) -> tuple[Any, str] | None:
    match event:
        case {"type": str(kind), "delta": str()} if kind.endswith(".delta"):
            return event, "delta"
    return None


def _stream(status: str, *items: tuple[dict[str, Any], str, str], **response: Any) -> bytes:
    """Each item comes with the kind and the text of its delta."""
    events: list[Any] = [{"type": "response.created", "response": {"service_tier": "flex"}}]
    for index, (item, kind, delta) in enumerate(items):
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item},
            {"type": f"response.{kind}.delta", "output_index": index, "delta": delta},
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]
    usage = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 2}}
    return to_lines([*events, {"type": f"response.{status}", "response": {"usage": usage, **response}}])


def seeds() -> list[bytes]:
    message = {"type": "message", "phase": "commentary", "content": [{"text": "Hé 😀"}]}
    reasoning = {"type": "reasoning", "id": "r1", "summary": [{"text": "Hm"}], "encrypted_content": "s"}
    call = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "", "status": "completed"}
    said, called = (message, "output_text", "Hé 😀"), (call, "function_call_arguments", '{"q": [1.5, "é"]}')
    return [
        _stream("completed", (reasoning, "reasoning_summary_text", "Hm"), said, said),
        _stream("completed", called, ({"type": "web_search_call"}, "other", "")),
        _stream("incomplete", called, incomplete_details={"reason": "max_output_tokens"}),
        _stream("completed", output=[reasoning, message, call, {"type": "message", "content": [{"refusal": "No."}]}]),
        _stream("failed", said, error={"code": "cyber_policy", "message": "No."}),
        to_lines([{"type": "new"}, {"type": "error", "code": "server_error", "message": "Busy"}]),
    ]


_WORDS = ["response.reasoning_summary_part.added", "response.output_text.annotation.added", "content_filter", "error"]
TARGET = Target(
    StreamCheck(lambda client: OpenAIModel("gpt-4.1", client=client, api="responses"), text_place),
    seeds,
    _WORDS,
    is_json_lines=True,
)
