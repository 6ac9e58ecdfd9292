"""Results for the calls that a stop or a failure left open, since a provider refuses a history without them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from turnlog.adapters.langgraph.reading import field, tool_message
from turnlog.adapters.langgraph.values import plain
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ToolResultEvent

_UNKNOWN = {"content": "The tool was interrupted, and may or may not have taken effect.", "status": "error"}


def note_results(results: dict[str, Any], raw: Any, events: Iterable[Event]) -> None:
    """Keep each result by its call's id. A node that runs several tools saves none until all have ended."""
    output = field(raw, "data", "output")
    if raw["event"] == "on_chat_model_end":
        for call in field(output, "tool_calls") or ():  # Some servers use the same ids in every reply.
            results.pop(field(call, "id"), None)
    elif raw["event"] == "on_tool_end":
        if isinstance(message := tool_message(output), ToolMessage):
            results[message.tool_call_id] = {"content": plain(message.content), "status": message.status}
            return
        for event in events:
            if isinstance(event, ToolResultEvent) and event.outcome == "ok":
                results[event.tool_call_id] = {"content": event.result}


def closing_results(kept: Sequence[Any], pending: Sequence[Any], results: Mapping[str, Any]) -> list[BaseMessage]:
    """`pending` also has the messages of nodes that finished in the last step, which a new input discards."""
    asking, answered = _last_calls(kept)
    finished = _last_calls(pending)[1]
    return [
        finished.get(call["id"])
        or ToolMessage(tool_call_id=call["id"], name=call.get("name"), **results.get(call["id"], _UNKNOWN))
        for call in asking
        if call["id"] not in answered
    ]


def _last_calls(messages: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """The calls of the last message that is no result, and the results after it."""
    results: dict[str, Any] = {}
    for message in reversed(messages):
        if not (call_id := field(message, "tool_call_id")):
            return field(message, "tool_calls") or (), results
        results[call_id] = message
    return (), results
