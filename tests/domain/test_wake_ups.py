import pytest

from turnlog.domain.events import conversation as said
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import TurnClaimedEvent, TurnReleasedEvent
from turnlog.domain.wake_ups import wake_ups

QUEUED = "cv", said.TurnQueuedEvent(operation_id="op", first=True)
ANSWERED = "cv", said.ApprovalAnsweredEvent(operation_id="op", tool_call_id="c", approved=True, actor="ada")
CANCELLED = "cv", said.CancelRequestedEvent(operation_id="op")
CLAIMED = "op", TurnClaimedEvent(worker="w", lease_ms=1)
RELEASED = "op", TurnReleasedEvent()


@pytest.mark.parametrize(
    ("commit", "causes"),
    [
        ([QUEUED], ["first_in_queue"]),
        ([("cv", said.TurnQueuedEvent(operation_id="op", first=False))], []),
        ([("cv", said.TurnFinishedEvent(operation_id="earlier", successor="op"))], ["first_in_queue"]),
        ([("cv", said.TurnFinishedEvent(operation_id="op"))], []),
        ([ANSWERED, CANCELLED], ["answered", "cancelled"]),
        ([QUEUED, CLAIMED], []),
        ([QUEUED, ("other", CLAIMED[1])], ["first_in_queue"]),
        ([QUEUED, CLAIMED, RELEASED], ["released"]),
        ([RELEASED, CANCELLED, CLAIMED], ["cancelled"]),
    ],
)
def test_which_events_make_a_turn_due(commit, causes):
    found = wake_ups([Recorded(key, version, 0, event) for version, (key, event) in enumerate(commit, 1)])
    assert [(wake_up.operation_id, wake_up.cause) for wake_up in found] == [("op", cause) for cause in causes]
