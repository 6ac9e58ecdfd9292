"""Which events give a worker something to do. Leases, workers and both relays all go by this."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from turnlog.domain.events import conversation
from turnlog.domain.events.base import Recorded, events_in
from turnlog.domain.events.internal import TurnClaimedEvent, TurnReleasedEvent

_TYPES = events_in(conversation) | {TurnClaimedEvent, TurnReleasedEvent}
"""Only these can wake a turn or undo that. Most of a commit is deltas, which are passed over first to save time."""


class WakeUp(NamedTuple):
    operation_id: str
    cause: Literal["first_in_queue", "answered", "released", "cancelled"]
    recorded: Recorded


def wake_ups(commit: Sequence[Recorded]) -> list[WakeUp]:
    """The turns that this commit makes due. A claim later in the same commit undoes any cause but a cancel."""
    commit = [item for item in commit if type(item.event) in _TYPES]
    claims = {item.originator_id: place for place, item in enumerate(commit) if type(item.event) is TurnClaimedEvent}
    return [
        wake_up
        for place, recorded in enumerate(commit)
        if (wake_up := _wake_up(recorded))
        if wake_up.cause == "cancelled" or claims.get(wake_up.operation_id, -1) < place
    ]


def _wake_up(recorded: Recorded) -> WakeUp | None:
    event = recorded.event
    if type(event) is conversation.TurnQueuedEvent and event.first:
        return WakeUp(event.operation_id, "first_in_queue", recorded)
    if type(event) is conversation.TurnFinishedEvent and event.successor:
        return WakeUp(event.successor, "first_in_queue", recorded)
    if type(event) is conversation.ApprovalAnsweredEvent or type(event) is conversation.CallResolvedEvent:
        return WakeUp(event.child_id or event.operation_id, "answered", recorded)
    if type(event) is conversation.TurnParkedEvent and event.wakes:
        return WakeUp(event.wakes, "answered", recorded)
    if type(event) is TurnReleasedEvent:
        return WakeUp(recorded.originator_id, "released", recorded)
    if type(event) is conversation.CancelRequestedEvent:
        return WakeUp(event.operation_id, "cancelled", recorded)
    return None
