"""The Chat Completions stream, as any vendor sends it."""

from typing import Any

from tools.fuzz.provider_stream import StreamCheck
from tools.fuzz.target import Target, to_lines
from turnlog.adapters.models.openai import OpenAIModel


def text_place(chunk: Any) -> tuple[Any, str] | None:
    match chunk:
        case {"choices": [{"delta": dict(delta), **more}], **rest} if len(delta) == 1 and not more and not rest:
            [(key, piece)] = delta.items()
            return (delta, key) if key in ("content", "reasoning", "refusal") and isinstance(piece, str) else None
    return None


def _stream(reason: str | None, *deltas: dict[str, Any]) -> bytes:
    usage = {"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 99, "cost": 0.1}
    details = {"prompt_tokens_details": {"cached_tokens": 70}, "completion_tokens_details": {"reasoning_tokens": 4}}
    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "service_tier": "flex"}
    return to_lines([*({"choices": [{"delta": delta}]} for delta in deltas), end, {"usage": usage | details}])


def seeds() -> list[bytes]:
    first = {"index": 0, "id": "c1", "function": {"name": "find", "arguments": '{"q": '}, "extra_content": {"a": 1}}
    more, unnumbered = {"index": 0, "function": {"arguments": '"é"}'}}, {"function": {"name": "f", "arguments": {}}}
    detail = {"type": "reasoning.text", "index": 0, "text": "Hm"}
    blocks = [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "a"}, {"type": "image"}]
    return [
        _stream("stop", {"content": " <think>a < b</think>\n"}, {"content": "\nHé 😀 <think>"}),
        _stream("stop", {"content": "<think>Hm</think>Hi"}),
        _stream("tool_calls", {"reasoning": "Hm"}, *({"tool_calls": [call]} for call in (first, more, unnumbered))),
        _stream(None, {"reasoning_details": [detail, detail | {"signature": "s"}]}, {"content": blocks}),
        _stream("length", {"annotations": [{"url": "u"}]}, {"tool_calls": [first]}),
        _stream("content_filter", {"tool_calls": [first]}, {"refusal": "No."}),
        to_lines([{"error": {"code": 429, "message": "Try again in 2s", "metadata": {"raw": "<b>Busy</b>"}}}]),
    ]


_WORDS = "<think> </think> reasoning_content summary data error x_groq usage is_byok cost_details audio_tokens details"
TARGET = Target(
    StreamCheck(lambda client: OpenAIModel("gpt-4.1", client=client, api="chat"), text_place),
    seeds,
    _WORDS.split(),
    is_json_lines=True,
)
