"""Reading LangChain's objects, or the dicts that they become, without importing LangChain."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ExtensionEvent, TextDeltaEvent, ThinkingDeltaEvent, UsageEvent
from turnlog.domain.text import scrub

_DEEPEST = 32
# These blocks repeat what a message also has in `tool_call_chunks` or `tool_calls`.
_CALL_BLOCKS = ("tool_use", "input_json_delta", "function_call", "tool_call", "tool_call_chunk", "invalid_tool_call")


def field(value: Any, *path: str) -> Any:
    """Follow keys or attributes, and give None where one is missing."""
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def plain(value: Any, _inside: tuple[int, ...] = ()) -> Any:
    """Any value as JSON. It never raises: what has no JSON form becomes text."""
    try:
        if value is None or isinstance(value, bool | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if id(value) in _inside or len(_inside) > _DEEPEST:
            return "..."
        inside = (*_inside, id(value))
        if isinstance(value, BaseModel):
            value = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return {scrub(str(key)): plain(item, inside) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [plain(item, inside) for item in value]
        return scrub(str(value))
    except Exception:
        return f"<{type(value).__name__}>"


def content_events(message: Any) -> Iterator[Event]:
    """The reasoning and text of a message or of one chunk, in order."""
    content = message if isinstance(message, str) else field(message, "content")
    if not isinstance(content, str | list):
        raise TypeError("A message's content is a string or a list.")
    blocks = [content] if isinstance(content, str) else content
    aside = field(message, "additional_kwargs", "reasoning_content")
    if aside and not any(field(block, "type") in ("thinking", "reasoning") for block in blocks):
        yield ThinkingDeltaEvent(text=aside)
    for block in blocks:
        kind = field(block, "type")
        if isinstance(block, str) or kind in ("text", "text_delta"):
            if text := block if isinstance(block, str) else field(block, "text"):
                yield TextDeltaEvent(text=text)
        elif kind in ("thinking", "reasoning"):
            summary = "".join(field(item, "text") or "" for item in field(block, "summary") or ())
            if text := field(block, kind) or field(block, "text") or summary:
                yield ThinkingDeltaEvent(text=text)
        elif kind not in _CALL_BLOCKS:
            yield ExtensionEvent(name="content_block", payload=plain(block))


def text_of(message: Any) -> str:
    return "".join(event.text for event in content_events(message) if isinstance(event, TextDeltaEvent))


def usage_of(message: Any, model: str, attempt: int) -> UsageEvent | None:
    usage = field(message, "usage_metadata")
    if not usage:
        return None
    details = field(usage, "input_token_details")
    # Anthropic's cache writes may be given for each cache lifetime, with `cache_creation` set to zero.
    by_lifetime = sum(field(details, f"ephemeral_{life}_input_tokens") or 0 for life in ("5m", "1h"))
    return UsageEvent(
        input_tokens=field(usage, "input_tokens") or 0,
        output_tokens=field(usage, "output_tokens") or 0,
        cache_read_tokens=field(details, "cache_read") or 0,
        cache_write_tokens=field(details, "cache_creation") or by_lifetime,
        model=model,
        attempt=attempt,
    )


def tool_message(output: Any) -> Any:
    """A tool's message, which a tool that updates the graph's state wraps in a `Command`."""
    messages = field(output, "update", "messages")
    if isinstance(messages, list):
        return next((message for message in reversed(messages) if field(message, "tool_call_id")), "")
    return "" if type(output).__name__ == "Command" else output


def result_text(output: Any) -> str:
    is_message = field(output, "tool_call_id") or field(output, "type") == "tool" or hasattr(output, "content")
    content = field(output, "content") if is_message else output
    if isinstance(content, str):
        return content
    if is_message and content and isinstance(content, list) and all(field(b, "type") == "text" for b in content):
        return "\n".join(field(block, "text") for block in content)
    return json.dumps(plain(content), ensure_ascii=False)


def error_text(error: Any) -> str:
    if isinstance(error, ValidationError):  # Its own text quotes the input, with any state that was injected.
        faults = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        return f"Invalid arguments: {'; '.join(faults)}"
    return f"{type(error).__name__}: {error}" if isinstance(error, BaseException) else str(error)
