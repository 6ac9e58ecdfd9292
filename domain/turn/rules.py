"""All of a turn's rules: which event may come when, and who may emit it."""

from collections.abc import Mapping
from typing import Literal

from turnlog.domain.events import attachment, batch, child, conversation, erasure, record, skip, step
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, events_in
from turnlog.domain.turn.state import TurnState

Source = Literal["model", "agent", "tool"]
"""Code outside turnlog that gives a turn events. `agent` is an agent of the user's own."""

_ANYONE: tuple[Source, ...] = ("model", "agent", "tool")
MAY_EMIT: Mapping[type[Event], tuple[Source, ...]] = {
    **dict.fromkeys(public.DELTAS, ("model", "agent")),
    public.ToolCallStartEvent: ("agent",),
    public.ToolResultEvent: ("agent",),
    public.UsageEvent: ("agent",),
    public.AttemptSupersededEvent: ("agent",),
    public.ResponseCompleteEvent: ("agent",),
    public.ErrorEvent: ("agent",),
    public.MessageEndEvent: ("agent",),
    public.NoticeEvent: _ANYONE,
    public.ExtensionEvent: _ANYONE,
    private.DiagnosticEvent: _ANYONE,
}
"""Who may emit what. Only `Turn`'s commands emit the core's other events. Anyone may emit a feature's public ones.

Hooks are turnlog's own code, so the events that they add pass only `broken_rule`.
"""

_OF_OTHER_AGGREGATES = events_in(conversation, batch, attachment, erasure, record, skip)
_CORE = _OF_OTHER_AGGREGATES | events_in(public, private, child, step)


def may_emit(source: Source, event_class: type[Event]) -> bool:
    return source in MAY_EMIT.get(event_class, ()) if event_class in _CORE else not event_class.internal


def broken_rule(turn: TurnState, event: Event) -> str | None:
    """Why this event can't be the turn's next, or None if it can."""
    if turn.status is not None:
        return "it has ended"
    if (turn.version == 0) != (type(event) is public.UserMessageEvent):
        return "a turn has one user message, which comes first"
    if type(event) in public.DELTAS:
        return None if turn.started and turn.answer is None else "deltas come between message_start and the answer"
    if type(event) in _OF_OTHER_AGGREGATES:
        return "it is not an event of a turn"
    # By exact type: a `match` on pydantic classes is eight times slower, and this runs for every event.
    if type(event) is private.ServerContextEvent and turn.version != 1:
        return "it comes right after the user message"
    if type(event) is public.ModelSelectedEvent and turn.model is not None:
        return "the model is already chosen"
    if type(event) is public.MessageStartEvent and turn.started:
        return "the message has already started"
    if type(event) is private.ModelRequestEvent:
        if turn.attempt_open or not turn.attempt_billed:
            return f"attempt {turn.attempt} is not over"
        if event.attempt != turn.attempt + 1:
            return f"expected attempt {turn.attempt + 1}, got {event.attempt}"
        if turn.unanswered_calls:
            return "a tool call has no result yet"
    if type(event) is private.ModelResponseEvent and (not turn.attempt_open or event.attempt != turn.attempt):
        return f"attempt {event.attempt} is not open"
    if type(event) is public.UsageEvent and turn.request and (turn.attempt_billed or event.attempt != turn.attempt):
        return f"attempt {event.attempt} is not waiting for its usage"
    if type(event) is public.ToolCallStartEvent:
        if event.tool_call_id in turn.calls:
            return f"the call {event.tool_call_id} has already started"
        if turn.is_undecided(event.tool_call_id):
            return f"the call {event.tool_call_id} waits for approval"
    if type(event) is public.ToolResultEvent and not turn.is_open(event.tool_call_id):
        return f"the call {event.tool_call_id} is not open"
    if type(event) is public.ApprovalRequestedEvent and not turn.may_need_approval(event.tool_call_id):
        return f"the call {event.tool_call_id} is past asking"
    if type(event) is public.ApprovalDecidedEvent and not turn.is_undecided(event.tool_call_id):
        return f"the call {event.tool_call_id} does not wait for approval"
    if type(event) is public.TurnWaitingEvent and not set(event.tool_call_ids) <= {*turn.undecided, *turn.pending}:
        return "it can wait only for calls that are undecided or pending"
    if type(event) is public.CallPendingEvent and (
        not turn.is_open(event.tool_call_id) or event.tool_call_id in turn.pending
    ):
        return f"the call {event.tool_call_id} is not running"
    if type(event) is child.ChildEvent and event.tool_call_id not in turn.children:
        return f"no child answers the call {event.tool_call_id}"
    if type(event) is step.StepStartedEvent and event.key in turn.steps:
        return f"the step {event.name} has already started"
    if type(event) is step.StepEndedEvent and (event.key not in turn.steps or event.key in turn.step_ends):
        return f"the step {event.name} is not running"
    if type(event) is public.ResponseCompleteEvent and turn.answer is not None:
        return "it already has its answer"
    if type(event) is public.MessageEndEvent:
        if turn.open_calls or turn.undecided or turn.unanswered_calls:
            return "a tool call has no result yet"
        if not turn.attempt_billed:
            return f"attempt {turn.attempt} has no usage yet"
    return None
