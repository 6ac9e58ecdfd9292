"""What `turnlog replay` says of a failed model call, and of calls that run one after another."""

from datetime import UTC, datetime, timedelta

from turnlog.cli.timeline_turn import TurnLines
from turnlog.cli.timeline_words import Words
from turnlog.commands.debugging.replay import ReplayedEvent
from turnlog.domain.events import internal, turn


def lines_of(*timed):
    began = datetime(2025, 1, 1, tzinfo=UTC)
    items = [
        ReplayedEvent("op_1", version, began + timedelta(seconds=seconds), event, event.type)
        for version, (seconds, event) in enumerate([(0, turn.UserMessageEvent(text="Hi")), *timed], 1)
    ]
    lines = TurnLines(items[0], Words(full=False))
    return [line for item in items for line in lines.take(item)][1:]


def test_a_failure_has_the_providers_words_and_both_waits():
    failure = internal.AttemptFailedEvent(attempt=1, code="model_error", message="Overloaded", retry_after=4, wait=4)
    assert lines_of((1, failure)) == [
        ("failed", "model call 1: Overloaded; the provider asked for 4 s; trying again in 4 s")
    ]


def test_only_a_repeated_call_is_called_an_attempt():
    def request(number, purpose="answer"):
        return 0, internal.ModelRequestEvent(attempt=number, model="m", digest="d", purpose=purpose, patch={})

    discarded = 0, turn.AttemptSupersededEvent(attempt=1, reason="context_overflow")
    assert [text for _, text in lines_of(request(1), discarded, request(2, "summary"), request(3), request(4))] == [
        "model call 1 to m, digest d",
        "model call 1: context_overflow",
        "model call 2 for a summary to m, digest d",
        "model call 3 to m, another attempt at call 1, digest d",
        "model call 4 to m, digest d",
    ]


def test_a_sequential_call_is_timed_from_the_end_of_the_one_before():
    starts = [(0, turn.ToolCallStartEvent(tool_call_id=name, tool_name=name)) for name in "ab"]
    ends = [(at, turn.ToolResultEvent(tool_call_id=name, result="done")) for at, name in enumerate("ab", 1)]
    assert lines_of(*starts, (0, internal.CallsSequencedEvent(tool_call_ids=("a", "b"))), *ends)[2:] == [
        ("in order", "a, b"),
        ("result", "a, ok after 1.00 s: done"),
        ("result", "b, ok after 1.00 s: done"),
    ]
