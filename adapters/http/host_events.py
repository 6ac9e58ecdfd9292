"""A host's own events as clients get them. Each function takes one as `HostEvents.shown` or a filter gave it."""

from typing import Any

from turnlog.domain.events.base import Event, TimestampedEvent
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.jsonable import jsonable


class SentHostEvent(ExtensionEvent):
    """Every protocol sends an extension under its own name, and a type with a dot can't pass for one of ours."""


def as_extension(event: Event, tool_call_id: str | None, *, repeat: bool) -> SentHostEvent:
    if isinstance(event, ExtensionEvent):  # This process lacks its class.
        name, fields = event.name, event.payload
    else:
        # Written as the log writes it, so that servers with and without the class send the same.
        name = event.type
        fields = event.model_dump(mode="json", by_alias=False, round_trip=True, fallback=jsonable, warnings=False)
    if isinstance(fields, dict):
        envelope = {"toolCallId": tool_call_id, "repeat": repeat}
        fields = fields | {key: value for key, value in envelope.items() if value and key not in fields}
    return SentHostEvent(name=name, payload=fields)


def as_typed(event: Event, elapsed_ms: float, tool_call_id: str | None, *, repeat: bool) -> dict[str, Any]:
    """Its frame with `format=typed`."""
    extension = as_extension(event, tool_call_id, repeat=repeat)
    frame = {**TimestampedEvent(extension, elapsed_ms).to_dict(), "event_type": type(event).__name__}
    return frame if isinstance(event, ExtensionEvent) else {**frame, "data": extension.payload}
