"""A host's own events as clients get them. Each function takes one as `HostEvents.shown` or a filter gave it."""

from typing import Any

from turnlog.domain.events.base import Event, TimestampedEvent
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.events.host import HOST_TYPES
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.host_events import HostEvents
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


def with_inner(copy: ChildEvent, event: Event) -> ChildEvent:
    """A child's event that is one of the host's, with the fields that `event` has."""
    return copy.model_copy(update={"data": as_extension(event, None, repeat=False).payload, "stored_version": None})


def unfiltered(event: Event, host_events: HostEvents) -> Event | None:
    """Any logged event as a caller with no filter gets it: not at all if it is internal, and the host's upcast."""
    if type(event) is ChildEvent and event.stored_version is not None:
        inner = unfiltered(event.event, host_events)
        return inner and with_inner(event, inner)
    if host_events.is_internal(event):
        return None
    return host_events.shown(event) if event.type == HOST_TYPES else event


def as_typed(event: Event, elapsed_ms: float, tool_call_id: str | None, *, repeat: bool) -> dict[str, Any]:
    """Its frame with `format=typed`."""
    extension = as_extension(event, tool_call_id, repeat=repeat)
    frame = {**TimestampedEvent(extension, elapsed_ms).to_dict(), "event_type": type(event).__name__}
    return frame if isinstance(event, ExtensionEvent) else {**frame, "data": extension.payload}
