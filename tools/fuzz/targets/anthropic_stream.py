"""Anthropic's Messages stream."""

from typing import Any

from tools.fuzz.provider_stream import StreamCheck
from tools.fuzz.target import Target, to_lines
from turnlog.adapters.models.anthropic import AnthropicModel


def text_place(event: Any) -> tuple[Any, str] | None:
    match event:
        case {"type": "content_block_delta", "delta": {"type": _, **rest} as delta} if len(rest) == 1:
            [(key, piece)] = rest.items()
            return (delta, key) if key in ("text", "thinking", "partial_json") and isinstance(piece, str) else None
    return None


def _stream(reason: str, *blocks: list[dict[str, Any]]) -> bytes:
    """Each block is its start, and then its deltas."""
    usage = {"input_tokens": 9, "cache_read_input_tokens": 2, "cache_creation": {"ephemeral_1h_input_tokens": 0}}
    events: list[Any] = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"stop_reason": reason, "stop_details": {"explanation": "No."}, "container": {"id": "c", "expires_at": ""}}
    usage = {"output_tokens": 5, "iterations": [{"type": "compaction", "model": None, "input_tokens": 3}]}
    return to_lines([*events, {"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}])


def seeds() -> list[bytes]:
    text = [{"type": "text", "text": ""}, {"type": "text_delta", "text": "Hé 😀"}]
    cited = [*text, {"type": "citations_delta", "citation": {"url": "u", "cited_text": "t"}}]
    thinking = [{"type": "thinking"}, {"type": "thinking_delta", "thinking": "Hm"}, {"type": "s", "signature": "s"}]
    arguments = {"type": "input_json_delta", "partial_json": '{"q": [1.5, "é"]}'}
    call, search = ({"type": kind, "id": "t1", "name": "find", "input": {}} for kind in ("tool_use", "server_tool_use"))
    return [
        _stream("end_turn", thinking, text),
        _stream("tool_use", text, [call, arguments]),
        _stream("pause_turn", [search, arguments], [{"type": "web_search_tool_result", "content": []}], cited),
        _stream("refusal", [call, arguments]),
        to_lines([{"type": "message_start", "message": {"content": [call, text[1]], "stop_reason": "max_tokens"}}]),
        to_lines([{"type": "ping"}, {"type": "new"}, {"type": "error", "error": {"type": "x", "message": "Busy"}}]),
    ]


_WORDS = "max_tokens refusal schema_enforcement_failed citations cost speed service_tier server_tool_use text input"
TARGET = Target(
    StreamCheck(lambda client: AnthropicModel(client=client), text_place), seeds, _WORDS.split(), is_json_lines=True
)
