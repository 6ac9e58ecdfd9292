"""Events that come from users' agents, scripts and tools. None of them can break a turn or the log."""

from collections.abc import Collection

from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.errors import RuleError
from turnlog.domain.events.base import Event
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.conversation import EVENTS as CONVERSATION_EVENTS
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.text import nests_deeper_than

_DELTAS = frozenset({"assistant_delta", "thinking_delta", "tool_call_delta"})
_FRAME = frozenset({"user_message", "model_selected", "message_start", "message_end"})
_NEVER = frozenset(
    {"approval_requested", "approval_decided", "turn_waiting", *(cls.type for cls in CONVERSATION_EVENTS)}
)
_DEEPEST = 160


def take_event(buffer: TurnBuffer, event: object, *, reserved: Collection[str] = ()) -> None:
    """Add the event. One that doesn't belong here, such as those of the `reserved` types, is kept as an extension."""
    if not isinstance(event, Event):
        return buffer.add(_extension(type(event).__name__, event))
    name = getattr(event, "type", type(event).__name__)
    if name in _FRAME:
        return None  # turnlog opens and closes the turn itself.
    known = EVENT_CLASSES.get(name)
    if name in _DELTAS and type(event) is known and name not in reserved:
        return buffer.add(event)
    fields = dict(event)
    foreign = known is None or name in _NEVER or name in reserved or (known.internal and name != "diagnostic")
    if known is None or foreign or not isinstance(event, known) or nests_deeper_than(fields, _DEEPEST):
        return buffer.add(_extension(name, fields))
    try:
        # As the log will give it back, and safe from later changes to what the caller still holds.
        return buffer.add(known.model_validate(event.model_dump(mode="json", fallback=str)))
    except (RuleError, ValueError):
        return buffer.add(_extension(name, fields))


def _extension(name: str, payload: object) -> ExtensionEvent:
    if not nests_deeper_than(payload, _DEEPEST):
        try:
            return ExtensionEvent(**ExtensionEvent(name=name, payload=payload).model_dump(mode="json", fallback=str))
        except ValueError:
            pass
    try:
        return ExtensionEvent(name=name, payload=ascii(payload))
    except RecursionError:
        return ExtensionEvent(name=name, payload="The payload nests too deep to be stored.")
