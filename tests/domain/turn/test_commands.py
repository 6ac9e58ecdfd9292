"""Given these events, when this command comes, then these follow."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.turn_events import ASKED, END, delta, given, request, response, result, start, usage
from turnlog.domain.content import TextPart, ToolCallPart
from turnlog.domain.errors import ModelError, Refused, RequestRejectedError, RuleError
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.conversation import ApprovalAnsweredEvent, HistoryClearedEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.steps import CallModel, End, RunTools, Wait
from turnlog.domain.turn.tool_calls import INTERRUPTED, CheckedCall, ToolOutput
from turnlog.domain.turn.usage import Meter, TokenCounts

A, B = (ToolCallPart(id=name, name="search") for name in "ab")
CLAIM = private.TurnClaimedEvent(worker="w", lease_ms=5)
NOTE = public.NoticeEvent(code="note", message="Noted.")
SOON, LATER = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)
REQUEST = private.ModelRequestEvent(attempt=1, digest="d", model="m", estimated_tokens=100)


def price(model, counts):
    return Decimal(counts.input_tokens + counts.output_tokens) / 1_000 if model == "m" else None


def billed(input_tokens, output_tokens, cost, **more):
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return public.UsageEvent(**counts, cost_usd=cost, model="m", attempt=1, **more)


def replied(*parts, stop_reason=None, attempt=1):
    reply = private.ModelResponseEvent(attempt=attempt, parts=parts, stop_reason=stop_reason)
    return [request(attempt), reply, usage(attempt)]


def asked(call, expires_at=None):
    return public.ApprovalRequestedEvent(tool_call_id=call, tool_name="search", expires_at=expires_at)


def decided(call, approved, **more):
    return public.ApprovalDecidedEvent(tool_call_id=call, approved=approved, **more)


def answered(call, approved):
    return {call: ApprovalAnsweredEvent(operation_id="op_1", tool_call_id=call, approved=approved, actor="ada")}


def ended(call, text, outcome):
    return public.ToolResultEvent(tool_call_id=call, result=text, outcome=outcome)


def superseded(reason, after_version=0):
    return public.AttemptSupersededEvent(attempt=1, after_version=after_version, reason=reason)


def closed(text, status, *between, stop_reason=None):
    end = public.MessageEndEvent(status=status, stop_reason=stop_reason or status)
    return [public.ResponseCompleteEvent(text=text), *between, end]


def emitted(turn):
    return [item.event for item in turn.collect_events()]


INTERRUPTED_A = ended("a", INTERRUPTED.result, "unknown")
FAILED = End.failed("boom", "Boom.")
COMMANDS = {
    "a claim names the worker": ([], lambda turn: turn.claim("w", 5), [CLAIM]),
    "recovery with nothing open changes nothing": ([*replied(A), start("a")], lambda turn: turn.recover(price), []),
    "recovery bills and voids an open attempt": (
        [REQUEST, delta("12345678")],
        lambda turn: turn.recover(price),
        [billed(100, 2, "0.102", estimated=True), superseded("recovery")],
    ),
    "recovery does not bill an attempt twice": (
        [REQUEST, usage(1)],
        lambda turn: turn.recover(price),
        [superseded("recovery")],
    ),
    "recovery voids the text of an agent that starts over": (
        [delta("Half")],
        lambda turn: turn.recover(price),
        [superseded("recovery")],
    ),
    "a release voids the open attempt first": (
        [REQUEST],
        lambda turn: turn.release(price),
        [billed(100, 0, "0.1", estimated=True), superseded("recovery"), private.TurnReleasedEvent()],
    ),
    "a wait lasts until the first undecided call expires": (
        [asked("a", LATER), asked("b", SOON), asked("c", datetime.min.replace(tzinfo=UTC)), decided("c", True)],
        lambda turn: turn.wait(),
        [public.TurnWaitingEvent(tool_call_ids=("a", "b"), until=SOON)],
    ),
    "a delta is made valid Unicode": ([], lambda turn: turn.stream(delta("a\ud83d")), [delta("a\ufffd")]),
    "an outside event that fits is kept as it is": ([], lambda turn: turn.accept(start("a")), [start("a")]),
    "an outside event that breaks a rule becomes an extension": (
        [],
        lambda turn: turn.accept(result("ghost")),
        [public.ExtensionEvent(name="tool_call_end", payload=dict(result("ghost")))],
    ),
    "an agent's usage gets the turn's model and the next number": (
        [public.ModelSelectedEvent(model="m"), usage(1)],
        lambda turn: turn.bill_agent(public.UsageEvent(input_tokens=3)),
        [public.UsageEvent(input_tokens=3, model="m", attempt=2)],
    ),
    "a notice is given": ([], lambda turn: turn.notify("note", "Noted."), [NOTE]),
    "a notice is given only once": ([NOTE], lambda turn: turn.notify("note", "Noted."), []),
    "a compaction is noted": ([], lambda turn: turn.note_compaction(4), [private.CompactionEvent(entries=4)]),
    "an attempt begins with its request": ([], lambda turn: turn.begin_attempt(REQUEST), [REQUEST]),
    "what left the SDK is noted for the open attempt": (
        [REQUEST],
        lambda turn: turn.observe_request("matched", "d", None),
        [private.RequestObservedEvent(attempt=1, match="matched", digest="d")],
    ),
    "a reply is billed as the provider counts it": (
        [REQUEST],
        lambda turn: turn.finish_attempt([A], None, None, Meter(price, 2, True, TokenCounts(7, 3))),
        [response(1, A), billed(7, 3, "0.01", tools_offered=2)],
    ),
    "the provider's own cost wins over the price table": (
        [REQUEST],
        lambda turn: turn.finish_attempt([], None, None, Meter(price, 0, True, TokenCounts(7, 3, cost_usd=Decimal(5)))),
        [response(1), billed(7, 3, "5")],
    ),
    "a reply with no counts is estimated": (
        [REQUEST],
        lambda turn: turn.finish_attempt([], None, None, Meter(price, sent=True, characters=9)),
        [response(1), billed(100, 3, "0.103", estimated=True)],
    ),
    "a request that was never sent costs nothing": (
        [REQUEST],
        lambda turn: turn.fail_attempt(RuntimeError(), Meter(price)),
        [billed(0, 0, "0")],
    ),
    "a request that the provider refused outright costs nothing": (
        [REQUEST],
        lambda turn: turn.fail_attempt(ModelError("No."), Meter(price, sent=True)),
        [billed(0, 0, "0")],
    ),
    "a stream that broke off is billed for what came": (
        [REQUEST],
        lambda turn: turn.fail_attempt(ModelError("Cut."), Meter(price, 0, True, TokenCounts(7, 1, final=False), 20)),
        [billed(7, 5, "0.012", estimated=True)],
    ),
    "a retry voids the open attempt": (
        [REQUEST, usage(1)],
        lambda turn: turn.supersede_attempt("model_error"),
        [superseded("model_error")],
    ),
    "a finished attempt is not voided": (replied(A), lambda turn: turn.supersede_attempt("model_error"), []),
    "an approval is asked for": (
        replied(A),
        lambda turn: turn.request_approval(A, "user", SOON),
        [asked("a", SOON)],
    ),
    "only undecided calls take their answers": (
        [asked("a"), asked("b"), asked("c"), decided("c", True)],
        lambda turn: turn.take_decisions(answered("a", False) | answered("c", False)),
        [decided("a", False, actor="ada")],
    ),
    "a result is followed by its events": (
        [start("a")],
        lambda turn: turn.end_tool_call("a", ToolOutput("found", events=[NOTE])),
        [result("a"), NOTE],
    ),
    "closing gives the answer, after the features' events": (
        [request(1), delta("Hi"), response(1, TextPart(text="Hi")), usage(1)],
        lambda turn: turn.close(End("completed", stop_reason="end_turn"), events=[NOTE]),
        [NOTE, *closed("Hi", "completed", stop_reason="end_turn")],
    ),
    "a cancel overtakes a finished answer": (
        [delta("Hi")],
        lambda turn: turn.close(End("completed", stop_reason="end_turn"), cancel_requested=True),
        closed("Hi", "cancelled"),
    ),
    "a cancel does not hide a failure": (
        [],
        lambda turn: turn.close(FAILED, cancel_requested=True),
        closed("", "failed", FAILED.error),
    ),
    "closing in mid-stream bills the attempt and keeps its text": (
        [REQUEST, delta("Half")],
        lambda turn: turn.close(End("cancelled"), price=price),
        [
            billed(100, 1, "0.101", estimated=True),
            private.ModelResponseEvent(attempt=1, parts=(TextPart(text="Half"),), stop_reason="cancelled"),
            *closed("Half", "cancelled"),
        ],
    ),
    "closing gives every call a decision and a result": (
        [*replied(A, B), start("a"), asked("b")],
        lambda turn: turn.close(End("cancelled")),
        [
            decided("b", False, actor="turnlog", reason="The turn was cancelled."),
            INTERRUPTED_A,
            start("b"),
            ended("b", "The call did not run, because the turn was cancelled.", "denied"),
            *closed("", "cancelled"),
        ],
    ),
    "closing keeps a decision that was made in time": (
        [asked("b")],
        lambda turn: turn.close(End("cancelled"), answers=answered("b", True)),
        [decided("b", True, actor="ada"), *closed("", "cancelled")],
    ),
}


@pytest.mark.parametrize(("history", "command", "events"), COMMANDS.values(), ids=COMMANDS)
def test_a_command_emits(history, command, events):
    turn = given(*history)
    command(turn)
    assert emitted(turn) == events


REFUSALS = {
    "a claim after the end": ([END], lambda turn: turn.claim("w", 5), "has ended"),
    "a wait with nothing undecided": (
        [asked("a"), decided("a", True)],
        lambda turn: turn.wait(),
        "no call is undecided",
    ),
    "a second start": ([], lambda turn: turn.start_message("m", "id"), "already started"),
    "an attempt before the last is billed": ([request(1)], lambda turn: turn.begin_attempt(request(2)), "not over"),
    "a reply to no request": ([], lambda turn: turn.finish_attempt([], None, None, Meter(price)), "no model request"),
    "a second bill": (replied(), lambda turn: turn.fail_attempt(RuntimeError(), Meter(price)), "not waiting"),
    "asking about a started call": ([start("a")], lambda turn: turn.request_approval(A, "user", SOON), "past asking"),
    "running an undecided call": (
        [asked("b")],
        lambda turn: turn.plan_tool_calls([*map(CheckedCall, (A, B))]),
        "waits",
    ),
    "a second result": ([start("a"), result("a")], lambda turn: turn.end_tool_call("a", ToolOutput("")), "not open"),
    "a result with another aggregate's event": (
        [start("a")],
        lambda turn: turn.end_tool_call("a", ToolOutput("", events=[HistoryClearedEvent()])),
        "not an event of a turn",
    ),
    "a second end": ([END], lambda turn: turn.close(End("completed")), "has ended"),
}


@pytest.mark.parametrize(("history", "command", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_refused_command_changes_nothing(history, command, cause):
    turn = given(*history)
    with pytest.raises(RuleError, match=cause):
        command(turn)
    assert vars(turn) == vars(given(*history))


def test_a_turn_begins_with_its_message_and_starts_with_its_model_and_context():
    turn, context = Turn.begin("op_1", ASKED), private.ContextAddedEvent(source="s", user="Recall")
    turn.start_message("m", "msg_1", [context])
    started = public.MessageStartEvent(message_id="msg_1", model="m")
    assert emitted(turn) == [ASKED, public.ModelSelectedEvent(model="m"), started, context]


WRONG = ToolOutput("No such tool.", "error")
DENIED = ended("a", "The call was denied, and did not run. Too dear.", "denied")
PLANS = {
    "a plain call starts": ([], CheckedCall(A), "run", [start("a")]),
    "a guarded call is asked about": ([], CheckedCall(A, approver="user"), "ask", []),
    "an approved call starts": ([asked("a"), decided("a", True)], CheckedCall(A, approver="user"), "run", [start("a")]),
    "a denied call ends": (
        [asked("a"), decided("a", False, reason="Too dear.")],
        CheckedCall(A),
        None,
        [start("a"), DENIED],
    ),
    "a wrong call ends": ([], CheckedCall(A, WRONG), None, [start("a"), ended("a", WRONG.result, "error")]),
    "a call that was caught running is not run again": ([start("a")], CheckedCall(A), None, [INTERRUPTED_A]),
    "unless it is idempotent": ([start("a")], CheckedCall(A, idempotent=True, approver="user"), "run", []),
    "one whose tool has gone since may have run": ([start("a")], CheckedCall(A, WRONG), None, [INTERRUPTED_A]),
}


@pytest.mark.parametrize(("history", "checked", "verdict", "events"), PLANS.values(), ids=PLANS)
def test_planning_tool_calls(history, checked, verdict, events):
    turn = given(*replied(A), *history)
    assert turn.plan_tool_calls([checked]) == ([A] * (verdict == "run"), [checked] * (verdict == "ask"), [])
    assert emitted(turn) == events


LIMIT = End.failed("model_call_limit", "The turn reached its limit of 2 model calls (max_model_calls).")
ONE_ROUND = [*replied(A), start("a"), result("a")]


@pytest.mark.parametrize(
    ("history", "step"),
    [
        ([], CallModel()),
        (replied(A, B), RunTools([A, B])),
        ([*replied(A, B), asked("a")], RunTools([B])),
        ([*replied(A, B), asked("a"), start("b"), result("b")], Wait(["a"])),
        ([*replied(A), asked("a"), decided("a", False)], RunTools([A])),
        ([*replied(A), start("a")], RunTools([A])),
        (ONE_ROUND, CallModel()),
        (replied(stop_reason="pause_turn"), CallModel()),
        (replied(stop_reason="max_tokens"), End("completed", stop_reason="max_tokens")),
        (replied(stop_reason="refusal"), End("completed", stop_reason="refusal", in_history=False)),
        ([*ONE_ROUND, *replied(attempt=2)], End("completed")),
        ([*ONE_ROUND, *replied(B, attempt=2), start("b"), result("b")], LIMIT),
    ],
)
def test_the_next_step(history, step):
    assert given(*history).next_step(max_calls=2) == step


def test_a_turn_that_lost_three_workers_is_given_up():
    assert given(*[CLAIM] * 3).recover(price) is None
    turn = given(REQUEST, *[CLAIM] * 4)
    assert (turn.recover(price).error.code, emitted(turn)) == ("worker_lost", [])


def test_what_went_with_an_earlier_worker_stops_a_turn():
    detached = Turn.begin("op_1", ASKED.model_copy(update={"detached": True}))
    assert detached.reason_not_to_run(own_agent=False, has_context=True) is None
    assert detached.reason_not_to_run(own_agent=False, has_context=False).error.code == "context_lost"
    assert given(start("a")).reason_not_to_run(own_agent=False, has_context=False) is None
    assert given(start("a")).reason_not_to_run(own_agent=True, has_context=False).error.code == "agent_interrupted"


@pytest.mark.parametrize(
    ("history", "error", "code", "in_history"),
    [
        ([], ModelError("Down."), "model_error", True),
        ([], Refused("Over budget."), "refused", False),
        (ONE_ROUND, Refused("Over budget."), "refused", True),
        (ONE_ROUND, RequestRejectedError("Bad image."), "request_rejected", False),
        ([], KeyError("secret"), "internal_error", False),
        ([delta("Half")], KeyError("secret"), "internal_error", True),
    ],
)
def test_how_an_error_ends_a_turn(history, error, code, in_history):
    end = given(*history).end_after(error)
    assert (end.status, end.error.code, end.in_history) == ("failed", code, in_history)
    assert (str(error) in end.error.message) == (code != "internal_error")


@pytest.mark.parametrize(
    ("history", "proved"),
    [([END], True), ([delta("Hi")], True), (replied(A), True), ([REQUEST, usage(1)], False)],
)
def test_only_a_model_that_answered_is_proved(history, proved):
    assert given(*history).proves_model is proved
