"""When a turn came due, and when its calls were answered. Only its conversation logs those moments. This blocks."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from turnlog.commands.ports.admin import Rows
from turnlog.domain.errors import StoreError
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Recorded
from turnlog.domain.turn.tool_calls import split_key
from turnlog.domain.wake_ups import wake_ups

_ANSWERS = (events.ApprovalAnsweredEvent, events.CallResolvedEvent)
_WAKING = (events.TurnQueuedEvent, events.TurnFinishedEvent, events.TurnParkedEvent, events.CancelRequestedEvent)
_TYPES = tuple(kind.type for kind in (*_ANSWERS, *_WAKING))


@dataclass
class Answers:
    """Times are in microseconds since 1970."""

    behind_another: bool | None = None
    """Whether it had to queue when it was sent. None if that is not known."""
    due: list[int] = field(default_factory=list)
    """Each time that a worker was given something to do for it."""
    decided: dict[str, int] = field(default_factory=dict)
    resolved: dict[str, int] = field(default_factory=dict)
    """Both by the id that the turn has for the call."""
    cancelled: int | None = None


def answers_to(rows: Rows, operation_id: str) -> Answers:
    """It is empty if the conversation is gone, and stops short where that is damaged."""
    found = Answers()
    with suppress(StoreError):
        for recorded in _while_unfinished(rows, operation_id):
            event = recorded.event
            if any(wake_up.operation_id == operation_id for wake_up in wake_ups([recorded])):
                found.due.append(recorded.at)
            if isinstance(event, events.TurnQueuedEvent) and event.operation_id == operation_id:
                found.behind_another = not (event.first or event.detached)
            elif isinstance(event, events.CancelRequestedEvent) and event.operation_id == operation_id:
                found.cancelled = found.cancelled or recorded.at
            elif isinstance(event, _ANSWERS) and (event.child_id or event.operation_id == operation_id):
                call_id = split_key(event.tool_call_id)[1] if event.child_id == operation_id else event.tool_call_id
                times = found.decided if isinstance(event, events.ApprovalAnsweredEvent) else found.resolved
                times.setdefault(call_id, recorded.at)
    return found


def _while_unfinished(rows: Rows, operation_id: str) -> Iterator[Recorded]:
    """The conversation's events from the turn's start to its end. It may be long, so the start is found by halving."""
    turn = rows.live([operation_id]).get(operation_id)
    conversation_id = turn and turn.identity.conversation_id
    if not (turn and conversation_id and (conversation := rows.live([conversation_id]).get(conversation_id))):
        return
    versions = range(1, conversation.version + 1)
    earlier = bisect_left(versions, turn.began, key=lambda version: rows.position(conversation_id, version) or 0)
    # The commit that began the turn may have the conversation's few events first.
    for recorded in rows.history(conversation_id, after=max(earlier - 10, 0), types=_TYPES):
        if isinstance(recorded.event, events.TurnFinishedEvent) and recorded.event.operation_id == operation_id:
            return
        yield recorded
