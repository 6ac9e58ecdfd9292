"""A turn can have tens of thousands of waits or notices. Copying all earlier ones for each would stall its fold."""

import pytest

from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events import conversation, turn
from turnlog.domain.turn.aggregate import Turn


@pytest.mark.parametrize(
    ("kind", "event", "name"),
    [
        (Turn, turn.ApprovalRequestedEvent, "approvals"),
        (Turn, turn.ApprovalDecidedEvent, "decisions"),
        (Turn, turn.CallPendingEvent, "waited"),
        (Turn, turn.NoticeEvent, "notices"),
        (Conversation, conversation.ApprovalOpenedEvent, "approvals"),
        (Conversation, conversation.ApprovalAnsweredEvent, "answers"),
        (Conversation, conversation.CallOpenedEvent, "pending"),
        (Conversation, conversation.CallResolvedEvent, "resolutions"),
    ],
)
def test_state_grows_in_place_and_apart_from_its_copies(kind, event, name):
    first, second = (
        event.model_construct(operation_id="op_1", tool_call_id=key, message=key, kind="client") for key in "ab"
    )
    aggregate = kind("id")
    aggregate.evolve(first)
    held, copy = getattr(aggregate, name), aggregate.copy()
    aggregate.evolve(second)
    assert (set(held), set(getattr(copy, name))) == ({"a", "b"}, {"a"})
