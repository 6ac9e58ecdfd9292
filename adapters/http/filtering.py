"""The host's `event_filter`. It applies to stored messages too, or a reload would show what it hid."""

from collections.abc import Callable
from functools import partial
from typing import Any

from turnlog.adapters.http.caller import Caller
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event
from turnlog.projections.columns import Tokens
from turnlog.projections.streams.views import ApprovalView, MessageView, ToolCallView

EventFilter = Callable[[Event, Caller], Event | bool | None]
"""Gives True to show an event, False or None to hide it, or an event to show in its place."""

_Show = Callable[[Event], Any]


def shown(event: Event, caller: Caller, event_filter: EventFilter | None) -> Event | None:
    if event.internal:
        return None
    # Without these, a client would not know that a turn has ended or paused.
    if event_filter is None or event.type in ("message_end", "turn_waiting"):
        return event
    verdict = event_filter(event, caller)
    if verdict is None or isinstance(verdict, bool):
        return event if verdict else None
    if type(verdict) is not type(event):
        kinds = f"a {type(verdict).__name__} for a {type(event).__name__}"
        raise ConfigurationError(f"event_filter gave {kinds}. It gives True, False or a changed copy of the event.")
    return verdict


def shown_message(message: MessageView, caller: Caller, event_filter: EventFilter | None) -> MessageView | None:
    """Each part goes through the filter as the event that it came from."""
    if event_filter is None:
        return message
    show: _Show = partial(shown, caller=caller, event_filter=event_filter)
    if message.role == "user":
        parts = {"mentions": tuple(message.mentions), "attachments": tuple(message.attachments)}
        said = show(events.UserMessageEvent(text=message.text, **caller.owner._asdict(), **parts))
        if said is None:
            return None
        return message.model_copy(update={"text": said.text, **{name: list(getattr(said, name)) for name in parts}})
    error = message.error and show(events.ErrorEvent(code=message.error_code or "error", message=message.error))
    changes = {
        "text": _field(show(events.ResponseCompleteEvent(text=message.text)), "text", ""),
        "reasoning": message.reasoning and _field(show(events.ThinkingDeltaEvent(text=message.reasoning)), "text", ""),
        "model": message.model and _field(show(events.ModelSelectedEvent(model=message.model)), "model"),
        "tool_calls": [kept for call in message.tool_calls if (kept := _call(call, show))],
        "usage": message.usage and _usage(message.usage, show),
        "error": _field(error, "message"),
        "error_code": _field(error, "code"),
    }
    return message.model_copy(update=changes)


def shown_approval(approval: ApprovalView, caller: Caller, event_filter: EventFilter | None) -> ApprovalView | None:
    fields = {name: getattr(approval, name) for name in events.ApprovalRequestedEvent.model_fields}
    event = shown(events.ApprovalRequestedEvent(**fields), caller, event_filter)
    return None if event is None else approval.model_copy(update=dict(event))


def _field(event: Any, name: str, hidden: str | None = None) -> Any:
    return getattr(event, name) if event else hidden


def _call(call: ToolCallView, show: _Show) -> ToolCallView | None:
    start = show(events.ToolCallStartEvent(tool_call_id=call.id, tool_name=call.name, arguments=call.arguments))
    if start is None:
        return None
    result = call.result
    if result is not None:
        end = events.ToolResultEvent(tool_call_id=call.id, result=result, outcome=call.outcome or "ok")
        result = _field(show(end), "result")
    return call.model_copy(update={"name": start.tool_name, "arguments": start.arguments, "result": result})


def _usage(used: Tokens, show: _Show) -> Tokens | None:
    counts = used.model_dump(mode="json", include=set(events.UsageEvent.model_fields))
    event = show(events.UsageEvent(**counts))
    return event and Tokens.model_validate({**dict(used), **{name: getattr(event, name) for name in counts}})
