"""With its request damaged, a reply is still told to be an answer or a summary."""

from types import SimpleNamespace

import pytest

from turnlog.commands.agent.transcripts import transcripts
from turnlog.domain.content import TextPart
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import ModelResponseEvent
from turnlog.domain.events.turn import MessageEndEvent
from turnlog.domain.turn.aggregate import Turn


@pytest.mark.parametrize(
    ("replies", "status", "answers"),
    [
        ({"Summary": "end_turn", "Answer": "end_turn"}, "completed", ["Answer"]),
        ({"Searching": "pause_turn", "Answer": "end_turn"}, "completed", ["Searching", "Answer"]),
        ({"Summary": "end_turn"}, "cancelled", []),
        ({"Summary": "end_turn"}, "failed", []),
    ],
)
def test_only_answers_are_in_the_history(replies, status, answers):
    events = [
        ModelResponseEvent(attempt=attempt, parts=(TextPart(text=text),), stop_reason=reason)
        for attempt, (text, reason) in enumerate(replies.items(), 1)
    ]
    stored = [Recorded("op", version, 0, it) for version, it in enumerate([*events, MessageEndEvent(status=status)], 2)]
    turn = Turn("op")
    for recorded in transcripts(SimpleNamespace(readable=lambda *_: stored), ["op"])["op"]:
        turn.apply(recorded)
    assert [reply.text for reply in turn.replies] == answers
