import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConversationBusyError, ForbiddenError, TurnlogError
from turnlog.domain.owner import Owner


def with_turns(*operation_ids):
    conversation = Conversation.open("cv_1", Owner("t", "u"), "main")
    for operation_id in operation_ids:
        conversation.enqueue(operation_id)
    conversation.collect_events()
    return conversation


def emitted(conversation):
    return [item.event for item in conversation.collect_events()]


def decide(conversation, **changes):
    return conversation.decide("a", "c", True, **{"actor": "u", "operator": False, "reason": None, "now": 0, **changes})


def test_finishing_the_first_turn_names_the_next():
    conversation = with_turns("a", "b", "c")
    conversation.finish("b")
    conversation.finish("a")
    assert [event.successor for event in emitted(conversation)] == [None, "c"]


def test_reject_refuses_while_a_turn_is_unfinished():
    conversation = with_turns("a")
    with pytest.raises(ConversationBusyError):
        conversation.enqueue("b", "reject")
    assert emitted(conversation) == []


def test_a_repeated_cancel_emits_nothing():
    conversation = with_turns("a")
    assert [conversation.cancel(name) for name in ("a", "a", "other")] == [True, True, False]
    assert len(emitted(conversation)) == 1


def test_a_call_is_decided_once():
    conversation = with_turns("a")
    conversation.open_approval("c", "user", None)
    assert [decide(conversation), decide(conversation)] == [True, False]


def test_a_user_cannot_decide_an_operators_call():
    conversation = with_turns("a")
    conversation.open_approval("c", "operator", None)
    with pytest.raises(ForbiddenError):
        decide(conversation)
    assert decide(conversation, operator=True)


def test_an_approval_after_the_expiry_denies():
    conversation = with_turns("a")
    conversation.open_approval("c", "user", 10)
    assert not decide(conversation, now=10)
    assert not conversation.answers["c"].approved


def test_a_turn_does_not_wait_when_its_answer_is_already_there():
    conversation = with_turns("a")
    conversation.open_approval("c", "user", None)
    decide(conversation)
    assert not conversation.park(["c"])


def test_a_result_that_was_on_its_way_is_too_late_once_a_child_answers_the_call():
    conversation = with_turns("a")
    conversation.start_child("a", "c", "op_1")
    assert not conversation.resolve("a", "c", "Done.", "ok", actor="u", now=0)
    assert conversation.unresolved == ["c"]


turns = st.sampled_from("abcd")
commands = st.one_of(
    st.tuples(st.just("enqueue"), turns, st.sampled_from(["enqueue", "reject", "interrupt"])),
    st.tuples(st.sampled_from(["cancel", "finish", "forget"]), turns),
    st.tuples(st.just("compact"), st.just("summary"), turns),
    st.sampled_from([("remember", "user", "hi"), ("clear",), ("open_approval", "c", "user", 5), ("expire", 9)]),
)


@given(st.lists(commands, max_size=30))
def test_a_snapshot_holds_the_whole_state(script):
    conversation = with_turns("z")
    for name, *arguments in script:
        with contextlib.suppress(TurnlogError):
            getattr(conversation, name)(*arguments)
    conversation.collect_events()
    state = json.loads(json.dumps(conversation.snapshot()))
    assert vars(Conversation.from_snapshot("cv_1", conversation.version, state)) == vars(conversation)
