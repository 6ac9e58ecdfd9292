"""Whatever commands come in whatever order, the events keep the turn's rules, and folding them gives the same state."""

from collections import Counter
from datetime import UTC, datetime

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.support.turn_events import ASKED, delta, request, result, start, usage
from turnlog.domain.content import ToolCallPart
from turnlog.domain.errors import ModelError, RuleError
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.conversation import ApprovalAnsweredEvent
from turnlog.domain.events.step import StepEndedEvent, StepStartedEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.steps import CallModel, End, RunTools, Wait
from turnlog.domain.turn.tool_calls import CheckedCall, ToolOutput
from turnlog.domain.turn.usage import Meter

call_ids = st.sampled_from("abc")
calls = call_ids.map(lambda name: ToolCallPart(id=name, name="search"))
ends = st.sampled_from([End("completed"), End("cancelled"), End.failed("boom", "Boom.")])
outside_events = call_ids.map(start) | call_ids.map(result) | st.just(public.AttemptSupersededEvent(attempt=1))
DEADLINE = datetime(2030, 1, 1, tzinfo=UTC)


def price(model, counts):
    return None


def answer(call_id, approved):
    return {call_id: ApprovalAnsweredEvent(operation_id="op", tool_call_id=call_id, approved=approved, actor="ada")}


def commands(method, *arguments):
    return st.tuples(
        st.just(method), st.tuples(*(a if isinstance(a, st.SearchStrategy) else st.just(a) for a in arguments))
    )


METER = Meter(price, sent=True)
checked_calls = st.builds(
    CheckedCall,
    calls,
    st.sampled_from([None, ToolOutput("Wrong.", "error")]),
    st.booleans(),
    st.sampled_from([None, "user"]),
    st.booleans(),
)
step_names = st.sampled_from("xy")
any_command = st.one_of(
    commands(Turn.claim, "w", 5),
    commands(Turn.recover, price),
    commands(Turn.release, price),
    commands(Turn.wait),
    commands(Turn.start_message, "m", "msg"),
    commands(Turn.stream, st.sampled_from([delta("x"), delta("\ud83d"), public.ThinkingDeltaEvent(text="hm")])),
    commands(Turn.accept, outside_events),
    commands(Turn.bill_agent, usage(0)),
    commands(Turn.notify, "code", st.sampled_from("xy")),
    commands(Turn.note_compaction, 1),
    commands(Turn.begin_attempt, st.integers(1, 3).map(request)),
    commands(Turn.observe_request, "matched", None, None),
    commands(Turn.finish_attempt, st.lists(calls, max_size=2, unique_by=lambda call: call.id), None, None, METER),
    commands(Turn.fail_attempt, ModelError("Down."), METER),
    commands(Turn.supersede_attempt, "retry"),
    commands(Turn.plan_tool_calls, st.lists(checked_calls, max_size=2)),
    commands(Turn.request_approval, calls, "user", DEADLINE),
    commands(Turn.take_decisions, st.builds(answer, call_ids, st.booleans())),
    commands(Turn.await_result, calls, st.sampled_from(["deferred", "client"]), DEADLINE),
    commands(Turn.await_result, calls, "child", None, "op_2"),
    commands(
        Turn.copy_child, call_ids, st.integers(1, 3).map(lambda version: [Recorded("op_2", version, 0, usage(1))])
    ),
    commands(Turn.log_step, step_names.map(lambda name: StepStartedEvent(name=name, number=1, digest="d"))),
    commands(Turn.log_step, step_names.map(lambda name: StepEndedEvent(name=name, number=1, digest="d"))),
    commands(Turn.end_tool_call, call_ids, ToolOutput("found")),
)


class TurnMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.turn = Turn.begin("op", ASKED)
        self.log = self.turn.collect_events()

    def attempt(self, command, *arguments):
        before = self.turn.copy()
        try:
            command(self.turn, *arguments)
        except RuleError:
            assert vars(self.turn) == vars(before)
        self.log += self.turn.collect_events()

    @rule(chosen=any_command)
    def give_any_command(self, chosen):
        self.attempt(chosen[0], *chosen[1])

    @rule(count=st.integers(0, 2), approver=st.sampled_from([None, "user"]), approved=st.booleans())
    def take_the_next_step(self, count, approver, approved):
        """Random commands are mostly refused, so this is what brings the turn to its deeper states."""
        self.attempt(Turn.start_message, "m", "msg")
        match self.turn.next_step(9):
            case CallModel():
                unused = [ToolCallPart(id=name, name="search") for name in "abc" if name not in self.turn.calls]
                self.attempt(Turn.begin_attempt, request(self.turn.attempt + 1))
                self.attempt(Turn.finish_attempt, unused[:count], "pause_turn", None, METER)
            case RunTools([call, *_]) if call.id in self.turn.open_calls:
                self.attempt(Turn.end_tool_call, call.id, ToolOutput("found"))
            case RunTools([call, *_]) if approver:
                self.attempt(Turn.request_approval, call, approver, DEADLINE)
            case RunTools(waiting):
                self.attempt(Turn.plan_tool_calls, [CheckedCall(call) for call in waiting])
            case Wait([call_id, *_]) if call_id in self.turn.pending:
                self.attempt(Turn.end_tool_call, call_id, ToolOutput("found"))
            case Wait([call_id, *_]):
                self.attempt(Turn.take_decisions, answer(call_id, approved))

    @precondition(lambda self: len(self.log) > 12)
    @rule(end=ends, cancel_requested=st.booleans())
    def close(self, end, cancel_requested):
        self.attempt(lambda turn: turn.close(end, cancel_requested=cancel_requested))

    @invariant()
    def folding_gives_the_same_state(self):
        assert vars(Turn.fold(self.log)) == vars(self.turn)

    @invariant()
    def the_events_keep_the_rules(self):
        assert_sound(self.log)

    @precondition(lambda self: self.turn.status is None)
    @invariant()
    def it_can_be_closed_from_here(self):
        draft = self.turn.copy()
        draft.close(End("cancelled"))
        assert draft.status == "cancelled"
        assert_sound(self.log + draft.collect_events())


def assert_sound(log):
    """The rules, stated apart from `broken_rule`."""
    events = [item.event for item in log]
    types = [event.type for event in events]

    def ids(kind, until=None):
        return Counter(event.tool_call_id for event in events[:until] if event.type == kind)

    assert [item.originator_version for item in log] == list(range(1, len(log) + 1))
    assert types[0] == "user_message" and "message_end" not in types[:-1]
    assert all(
        types.count(once) <= 1 for once in ("user_message", "model_selected", "message_start", "assistant_message")
    )
    attempts = [event.attempt for event in events if event.type == "model_request"]
    assert attempts == list(range(1, len(attempts) + 1))
    for kind in ("tool_call_start", "tool_call_end", "approval_requested", "approval_decided", "call_pending"):
        assert set(ids(kind).values()) <= {1}
    steps = [(event.type, event.name) for event in events if event.type.startswith("step_")]
    copied = [(event.tool_call_id, event.version) for event in events if event.type == "child_event"]
    assert (len(set(steps)), len(set(copied))) == (len(steps), len(copied))
    for place, event in enumerate(events):
        if event.type.endswith("_delta"):
            assert "message_start" in types[:place]
            event.text.encode()
        elif event.type == "tool_call_end":
            assert event.tool_call_id in ids("tool_call_start", place)
        elif event.type == "call_pending":
            assert event.tool_call_id in ids("tool_call_start", place) - ids("tool_call_end", place)
        elif event.type == "child_event":
            assert event.tool_call_id in ids("call_pending", place)
        elif event.type == "step_ended":
            assert steps.index(("step_started", event.name)) < steps.index(("step_ended", event.name))
        elif event.type in ("tool_call_start", "turn_waiting"):
            undecided = ids("approval_requested", place) - ids("approval_decided", place)
            outside = {it.tool_call_id for it in events[:place] if it.type == "call_pending" and it.kind != "child"}
            assert (
                set(event.tool_call_ids) == set(undecided) | outside.difference(ids("tool_call_end", place))
                if event.type == "turn_waiting"
                else event.tool_call_id not in undecided
            )
    if types[-1] == "message_end":
        assert "assistant_message" in types
        assert ids("tool_call_start") == ids("tool_call_end")
        assert ids("approval_requested") == ids("approval_decided")
        asked_for = {
            part.id
            for event in events
            if event.type == "model_response"
            for part in event.parts
            if part.type == "tool_call"
        }
        assert asked_for <= set(ids("tool_call_end"))
        after_first_request = events[types.index("model_request") :] if attempts else []
        assert not attempts or [event.attempt for event in after_first_request if event.type == "usage"] == attempts


TestTurn = TurnMachine.TestCase
TestTurn.settings = settings(max_examples=150, stateful_step_count=40)
