"""What of a child's events its parent copies.

Progress is wrapped. A call that needs someone outside is also *mirrored*, as plain events of the parent under the
call's key, so that whatever can show and decide a turn's call can do so for a child's.
"""

from collections.abc import Iterator

from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.child import as_child_event
from turnlog.domain.turn.state import TurnState
from turnlog.domain.turn.tool_calls import child_key, split_key

_NOT_COPIED = (public.TurnWaitingEvent, public.ToolCallDeltaEvent, public.ModelSelectedEvent)
_OF_A_CALL = (
    public.ApprovalRequestedEvent,
    public.ApprovalDecidedEvent,
    public.ToolCallStartEvent,
    public.CallPendingEvent,
    public.ToolResultEvent,
)


def copies(parent: TurnState, call_id: str, recorded: Recorded) -> Iterator[Event]:
    """For one event of the child that answers this call. Each must be applied before the next is asked for."""
    event, child_id = recorded.event, recorded.originator_id
    if event.internal or isinstance(event, _NOT_COPIED):
        return
    if isinstance(event, _OF_A_CALL):
        is_mirrored_there = split_key(event.tool_call_id)[0] is not None
        key = event.tool_call_id if is_mirrored_there else child_key(child_id, event.tool_call_id)
        yield from _mirrored(parent, event.model_copy(update={"tool_call_id": key}))
        if is_mirrored_there:
            return
    if isinstance(event, public.UserMessageEvent):  # The rest of it is the parent's own.
        event = public.UserMessageEvent(text=event.text, domain=event.domain, parent_id=event.parent_id)
    yield as_child_event(event, call_id, child_id, recorded.originator_version)


def _mirrored(parent: TurnState, event: Event) -> Iterator[Event]:
    """Nothing that the parent has already, since a copy may start again before its last mirrored event."""
    key = getattr(event, "tool_call_id", "")
    match event:
        case public.ApprovalRequestedEvent() if parent.may_need_approval(key):
            yield event
        case public.ApprovalDecidedEvent() if parent.is_undecided(key):
            yield event
        case public.ToolCallStartEvent() if key in parent.decisions and key not in parent.calls:
            yield event
        case public.CallPendingEvent() if event.kind != "child" and key not in {*parent.pending, *parent.results}:
            if key not in parent.calls:
                yield public.ToolCallStartEvent(tool_call_id=key, tool_name=event.tool_name, arguments=event.arguments)
            yield event
        case public.ToolResultEvent() if parent.is_open(key):
            yield event
