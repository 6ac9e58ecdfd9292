"""A host's own events as clients get them. Each function takes one as `HostEvents.shown` or a filter gave it."""

from typing import Any

from turnlog.domain.events.base import Event, TimestampedEvent
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.jsonable import jsonable


def as_extension(event: Event, tool_call_id: str | None) -> ExtensionEvent:
    """Every protocol sends an extension under its own name, and a type with a dot can't pass for one of ours."""
    if isinstance(event, ExtensionEvent):  # This process lacks its class.
        return ExtensionEvent(name=event.name, payload=_with_call(event.payload, tool_call_id))
    # Written as the log writes it, so that servers with and without the class send the same.
    fields = event.model_dump(mode="json", by_alias=False, round_trip=True, fallback=jsonable, warnings=False)
    return ExtensionEvent(name=event.type, payload=_with_call(fields, tool_call_id))


def as_typed(event: Event, elapsed_ms: float, tool_call_id: str | None) -> dict[str, Any]:
    """Its frame with `format=typed`."""
    extension = as_extension(event, tool_call_id)
    frame = TimestampedEvent(extension, elapsed_ms).to_dict()
    if isinstance(event, ExtensionEvent):
        return frame
    return {**frame, "event_type": type(event).__name__, "data": extension.payload}


def _with_call(fields: Any, tool_call_id: str | None) -> Any:
    if tool_call_id is None or not isinstance(fields, dict) or "toolCallId" in fields:
        return fields
    return {**fields, "toolCallId": tool_call_id}
