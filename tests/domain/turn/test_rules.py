from collections import Counter

import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from tests.support.turn_events import ASKED, END, STARTED, delta, given, request, response, result, start, usage
from turnlog.domain.content import TextPart, ToolCallPart
from turnlog.domain.errors import RuleError
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.conversation import TurnQueuedEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.rules import broken_rule


@pytest.mark.parametrize(
    ("history", "event", "cause"),
    [
        ([start("a"), result("a")], result("a"), "is not open"),
        ([], result("a"), "is not open"),
        ([start("a")], start("a"), "already started"),
        ([start("a")], END, "no result yet"),
        ([END], END, "has ended"),
        ([END], delta("late"), "has ended"),
        ([], ASKED, "one user message"),
        ([], STARTED, "already started"),
        ([], request(2), "expected attempt 1, got 2"),
        ([request(1)], request(2), "not over"),
        ([request(1)], END, "no usage yet"),
        ([request(1), usage(1)], usage(1), "not waiting for its usage"),
        ([request(1), response(1, ToolCallPart(id="a", name="search")), usage(1)], request(2), "no result yet"),
        ([public.ApprovalRequestedEvent(tool_call_id="a")], start("a"), "waits for approval"),
        ([], public.ApprovalDecidedEvent(tool_call_id="a", approved=True), "does not wait"),
        ([], TurnQueuedEvent(operation_id="op_2", first=False), "not an event of a turn"),
        ([], public.TurnWaitingEvent(tool_call_ids=("ghost",)), "only for calls that are undecided"),
        ([public.ResponseCompleteEvent(text="Done")], delta("more"), "deltas come between"),
    ],
)
def test_a_broken_rule_emits_nothing(history, event, cause):
    turn = given(*history)
    with pytest.raises(RuleError, match=cause):
        turn._record(event)
    assert turn.collect_events() == []


def test_folding_never_refuses():
    assert given(result("ghost"), END, END, delta("late")).status == "completed"


def test_a_superseded_attempt_is_no_part_of_the_text():
    first = [request(1), delta("Looking."), response(1, TextPart(text="Looking.")), usage(1)]
    failed = [request(2), delta("The total is"), usage(2), public.AttemptSupersededEvent(attempt=2)]
    assert given(*first, *failed, request(3), delta("It is 12.")).text == "Looking.\n\nIt is 12."


def test_results_reach_the_model_in_the_order_of_the_calls():
    calls = [ToolCallPart(id=name, name="search") for name in "ab"]
    turn = given(request(1), response(1, *calls), usage(1), start("a"), start("b"), result("b"), result("a"))
    assert [part.tool_call_id for part in turn.messages()[-1].parts] == ["a", "b"]


def test_only_a_worker_that_vanished_counts_as_lost():
    claim = private.TurnClaimedEvent(worker="w", lease_ms=1)
    waiting = public.TurnWaitingEvent(tool_call_ids=())
    assert given(claim, private.TurnReleasedEvent(), claim, waiting, claim).lost_workers == 0
    assert given(claim, claim, claim).lost_workers == 2


calls, attempts = st.sampled_from("ab"), st.integers(1, 3)
commands = st.one_of(
    st.sampled_from([ASKED, STARTED, END, delta("x"), public.ResponseCompleteEvent(text="x")]),
    attempts.map(request),
    attempts.map(usage),
    attempts.map(response),
    attempts.map(lambda attempt: public.AttemptSupersededEvent(attempt=attempt)),
    calls.map(start),
    calls.map(result),
    calls.map(lambda call: public.ApprovalRequestedEvent(tool_call_id=call)),
    calls.map(lambda call: public.ApprovalDecidedEvent(tool_call_id=call, approved=True)),
)


@settings(max_examples=300)
@for_all(st.lists(commands, min_size=10, max_size=60))
def test_no_order_of_commands_breaks_the_rules(events):
    turn = Turn.begin("op_1", ASKED)
    for event in events:
        if not broken_rule(turn, event):
            turn._record(event)
    emitted = turn.collect_events()
    log = [item.event for item in emitted]
    types = [event.type for event in log]

    def ids(event_type):
        return [event.tool_call_id for event in log if event.type == event_type]

    assert [item.originator_version for item in emitted] == list(range(1, len(log) + 1))
    assert types.count("user_message") == 1
    assert "message_end" not in types[:-1]
    assert all(types.count(once) <= 1 for once in ("message_start", "assistant_message"))
    requested = [event.attempt for event in log if event.type == "model_request"]
    assert requested == list(range(1, len(requested) + 1))
    assert max(Counter(ids("tool_call_start")).values(), default=1) == 1
    assert not Counter(ids("tool_call_end")) - Counter(ids("tool_call_start"))
    if types[-1] == "message_end":
        assert sorted(ids("tool_call_start")) == sorted(ids("tool_call_end"))
        assert sorted(ids("approval_requested")) == sorted(ids("approval_decided"))
    assert vars(Turn.fold(emitted)) == vars(turn)
